"""The recommended network: one backbone, and views of a photo that each have a head."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.errors import InputError
from monai_psscreen.networks.meters.cup_meter import CupMeter
from monai_psscreen.networks.meters.lesion_meter import LesionMeter
from monai_psscreen.networks.psscreen.network import TextGuidedNet
from monai_psscreen.networks.psscreen.probe import GlobalLinear
from monai_psscreen.networks.robust.eye_tokens import skip_corner_patches
from monai_psscreen.networks.robust.head import CloseUpHead, MeasuredTerm
from monai_psscreen.networks.robust.views import CloseUp, DiscView, EyeView
from monai_psscreen.networks.view import NetworkInput, View
from monai_psscreen.settings import Validated
from monai_psscreen.structures import CUP_TO_DISC, LESION_SCORES
from monai_psscreen.tasks import Tasks


class RobustNet(TextGuidedNet):
    """A backbone on a view of the whole photo, and on any close-ups, from which some outputs are read instead.

    Each view's head has two classifiers, whose logits are averaged: PSScreen's text-guided one, and a linear layer on
    the pooled map. In both, a graded task has one score of severity. The views are cut within the network, so it takes
    a prepared photo like any other. A subclass chooses them; this class looks only at the photo as it is.

    Attributes:
        normalizes_eye: the whole view is an :class:`EyeView`, at three quarters of the photo's size.
        close_ups: each takes its outputs as the argument ``NAME_outputs``, and is left out if it has none.

    Args:
        task_outputs: the number of outputs of each task.
        normal_output: that of the task ``normal``. If given, a disease is only as likely as the eye is abnormal.
        disease_outputs: those that a normal eye rules out.
        options: see :class:`TextGuidedNet`.
    """

    normalizes_eye = False
    close_ups: ClassVar[Sequence[type[CloseUp]]] = ()
    ordering: Tensor
    gating: Tensor
    patch_indices: Tensor

    def __init__(
        self,
        *,
        task_outputs: Sequence[int],
        normal_output: int | None = None,
        disease_outputs: Sequence[int] = (),
        **options: Any,
    ) -> None:
        own: dict[str, Any] = {"task_outputs": list(task_outputs), "normal_output": normal_output}
        own["disease_outputs"] = list(disease_outputs)
        for kind in self.close_ups:
            if f"{kind.name}_outputs" in own:
                raise InputError(f"{type(self).__name__} has two views called {kind.name}. Rename one.")
            own[f"{kind.name}_outputs"] = list(options.pop(f"{kind.name}_outputs", ()))
        if self.normalizes_eye:
            own["image_size"] = list(options.get("image_size", (448, 448)))
            options["image_size"] = [max(round(0.75 * side), 32) for side in own["image_size"]]
        super().__init__(own, **options)
        # Stored weights fix three names: `whole` is the linear classifier, `offsets` are the grades' biases, and
        # `disc` lists the heads of all close-ups.
        self.whole = GlobalLinear(self.backbone.summary_width, self.num_outputs)
        self.offsets = nn.Parameter(torch.zeros(self.num_outputs))
        self.disc: Any = nn.ModuleList()
        self.lesion_terms: Any = nn.ModuleList()
        gating = torch.zeros(self.num_outputs, self.num_outputs)
        if normal_output is not None:
            gating[normal_output, list(disease_outputs)] = 1
        self.register_buffer("gating", gating, persistent=False)
        self.register_buffer("ordering", torch.block_diag(*map(_ordering, task_outputs)), persistent=False)
        self._add_views(options.get("image_size", (512, 512)))

    def _add_views(self, size: Sequence[int]) -> None:
        close_up_size, patch_indices = size, torch.zeros(0, dtype=torch.long)
        self.close_up_grid = [0, 0]
        patches = skip_corner_patches(self.backbone) if self.normalizes_eye else None
        self.lists_patches = patches is not None
        if patches:
            size, patch_indices, close_up_size, self.close_up_grid = patches
        self.register_buffer("patch_indices", patch_indices, persistent=False)
        self.view = EyeView(size) if self.normalizes_eye else View()
        free = set(range(self.num_outputs))
        for kind in self.close_ups:
            outputs = self.arguments[f"{kind.name}_outputs"]
            if not free.issuperset(outputs):
                raise InputError(f"{kind.name}_outputs is {outputs}, but only {sorted(free)} have no close-up yet.")
            if outputs:
                self.disc.append(CloseUpHead(self, kind(close_up_size), outputs))
                free -= set(outputs)

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        return {name: getattr(tasks, name) for name in ("task_outputs", "normal_output", "disease_outputs")}

    def output_weights(self) -> list[nn.Parameter]:
        of_close_ups = [weight for head in self.disc for weight in head.output_weights()]
        of_whole = [*self.whole.parameters(), *self.lesion_terms.parameters(), self.offsets]
        return [*super().output_weights(), *of_whole, *of_close_ups]

    def views(self) -> list[View]:
        return [self.view, *(head.view for head in self.disc)]

    def forward_features(self, image: NetworkInput, perturb: bool = False) -> dict[str, Tensor]:
        """Each view's last map as ``NAME``, its class token as ``NAME_token``, and whatever it measured."""
        if isinstance(image, Tensor):
            features, cached = self.view(image), False
            for head in self.disc:
                features.update(head.view(image))
        else:
            features, cached = {name: tensor.float() for name, tensor in image.items()}, True
        features["whole"], features["whole_token"] = self.backbone.encode(features["whole"], cached, perturb)
        for head in self.disc:
            name = head.view.name
            features[name], features[name + "_token"] = self.backbone.encode(features[name], cached, False)
        return features

    def forward_head(self, features: dict[str, Tensor]) -> Tensor:
        return self.forward_classifiers(features)[0].mean(0)

    def forward_classifiers(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return both classifiers' logits (2, batch, outputs), the disease-wise features, and each view's attention."""
        by_disease, attention = self.decoupling(features["whole"])
        linear = self.whole(features["whole"], features["whole_token"]).float()
        for term in self.lesion_terms:
            linear = linear + term(features[term.measurement])
        scores = torch.stack([self.classifier(self.hidden(by_disease).tanh()), linear])
        attentions = [attention]
        for head in self.disc:
            own_features, own_attention, own_scores = head(features)
            by_disease = torch.where(head.is_read[:, None], own_features, by_disease)
            scores = torch.where(head.is_read, own_scores, scores)
            attentions.append(own_attention)
        # Both matrix products are written as sums, because autocast would round them.
        logits = (scores.unsqueeze(-1) * self.ordering).sum(2) + self.whole.bias_gain * self.offsets
        return logits + (F.logsigmoid(-logits).unsqueeze(-1) * self.gating).sum(2), by_disease, attentions

    def forward_outputs(self, image: NetworkInput) -> dict[str, Tensor]:
        """Also gives the views' measurements, and each close-up's ``NAME_confidence``."""
        features = self.forward_features(image)
        logits, _, attentions = self.forward_classifiers(features)
        attention = self._whole_on_photo(attentions[0])
        outputs = {"logits": logits.mean(0), "attention": attention, "features": features["whole"].mean((2, 3))}
        for term in self.lesion_terms:
            outputs[term.measurement] = features[term.measurement]
        for index, head in enumerate(self.disc):
            name = head.view.name
            own = self._as_square(attentions[index + 1])
            own = head.view.on_photo(own, features[name + "_centre"], list(attention.shape[2:]))
            outputs["attention"] = torch.where(head.is_read[:, None, None], own, outputs["attention"].float())
            outputs[name + "_confidence"] = features[name + "_confidence"]
            for meter in head.view.meters:
                outputs[meter.measurement] = features[meter.measurement]
        return outputs

    def cut_at_last_maps(self, image: Tensor) -> tuple[list[Tensor], Callable[[], Tensor]]:
        features = self.forward_features(image)
        return [features[view.name] for view in self.views()], lambda: self.forward_head(features)

    def on_photo(self, maps: list[Tensor], image: Tensor) -> Tensor:
        laid = self._whole_on_photo(maps[0])
        for head, own in zip(self.disc, maps[1:], strict=True):
            laid = laid + head.view.on_photo(self._as_square(own), head.view.locate(image)[0], list(laid.shape[2:]))
        return laid

    def _whole_on_photo(self, maps: Tensor) -> Tensor:
        if not self.lists_patches:
            return maps
        padded = F.pad(maps.squeeze(-1), [1, 0])  # The corners, whose index is -1, take the zero in front.
        return padded.index_select(2, self.patch_indices.flatten() + 1).unflatten(2, list(self.patch_indices.shape))

    def _as_square(self, maps: Tensor) -> Tensor:
        return maps.float().squeeze(-1).unflatten(2, self.close_up_grid) if self.lists_patches else maps.float()


class TwoViewNet(RobustNet):
    """:class:`RobustNet` on a normalised view of the whole eye, and for ``disc_outputs`` on one of the optic disc.

    Args:
        cup_ratio: the disc's linear classifier also reads the vertical cup-to-disc ratio, which a fixed network
            measures. ``forward_outputs`` gives it as ``vertical_cup_to_disc_ratio``.
        lesions: the whole eye's linear classifier also reads ``red_lesion_score`` and ``bright_lesion_score``, which
            another fixed network measures.
    """

    normalizes_eye = True
    close_ups: ClassVar[Sequence[type[CloseUp]]] = (DiscView,)

    def __init__(self, *, cup_ratio: bool = False, lesions: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.adopt({"cup_ratio": cup_ratio, "lesions": lesions})

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        return {"task_outputs": tasks.task_outputs, "disc_outputs": tasks.disc_outputs}

    def adopt(self, arguments: Mapping[str, Any]) -> None:
        # A command line gives "false" as text.
        wanted = _Options(cup_ratio=arguments.get("cup_ratio", False), lesions=arguments.get("lesions", False))
        # Each is recorded only when true, so that a run which began before the option existed still resumes.
        if wanted.cup_ratio and "cup_ratio" not in self.arguments:
            self.arguments["cup_ratio"] = True
            for head in self.disc:
                if isinstance(head.view, DiscView):
                    head.view.meters.append(CupMeter())
                    head.cup_terms.append(MeasuredTerm(CUP_TO_DISC, self.num_outputs, borderline=0.6, gain=50.0))
        if wanted.lesions and "lesions" not in self.arguments and isinstance(self.view, EyeView):
            self.arguments["lesions"] = True
            self.view.meters.append(LesionMeter())
            for name in LESION_SCORES:
                self.lesion_terms.append(MeasuredTerm(name, self.num_outputs, borderline=1.0, gain=10.0))


class _Options(Validated):
    cup_ratio: bool
    lesions: bool


def _ordering(outputs: int) -> Tensor:
    """From a task's scores to its logits. Grade k gets k times the mean score of the grades above 0."""
    if outputs == 1:
        return torch.ones(1, 1)
    grades = torch.arange(outputs)
    return torch.outer((grades > 0) / (outputs - 1), grades)
