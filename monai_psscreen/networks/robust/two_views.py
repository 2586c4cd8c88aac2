"""The robust recipe's network: one backbone on two views of a photo."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.robust.disc_head import DiscHead
from monai_psscreen.networks.robust.eye_tokens import list_tokens
from monai_psscreen.networks.robust.network import RobustNet
from monai_psscreen.networks.robust.views import DiscView, WholeView
from monai_psscreen.settings import Validated
from monai_psscreen.tasks import Tasks

__all__ = ["TwoViewNet"]


class TwoViewNet(RobustNet):
    """:class:`RobustNet` on an evened-out view of the whole eye, and for some tasks on one of the optic disc instead.

    The views are cut within the network, so it takes a prepared photo like any other. The whole view has three
    quarters of the photo's size, and the disc view a quarter of it at full resolution. With a disc view,
    ``forward_outputs`` also gives ``disc_confidence``. Where the disc is not found, its tasks get a learnt constant.

    Args:
        disc_outputs: those that are read from the disc view.
        cup_ratio: their linear classifier also reads the vertical cup-to-disc ratio, which a fixed network measures.
            ``forward_outputs`` gives it as ``vertical_cup_to_disc_ratio``.
        options: see :class:`RobustNet`.
    """

    from_disc: Tensor
    layout: Tensor

    def __init__(
        self,
        *,
        disc_outputs: Sequence[int] = (),
        cup_ratio: bool = False,
        image_size: Sequence[int] = (448, 448),
        **options: Any,
    ) -> None:
        size = [max(round(0.75 * side), 32) for side in image_size]
        super().__init__(image_size=size, **options)
        self.arguments |= {"disc_outputs": list(disc_outputs), "image_size": list(image_size)}
        listed = list_tokens(self.backbone)
        disc_size, self.disc_grid, self.whole_rows, layout = size, [0, 0], 0, torch.zeros(0, dtype=torch.long)
        if listed:
            patch, layout = listed
            size = [count * side for count, side in zip(layout.shape, patch, strict=True)]
            self.disc_grid = 2 * [max(round(max(layout.shape) / 3), 2)]
            self.disc_grid[0] += self.disc_grid == list(layout.shape)  # the stem tells the views apart by their size
            disc_size = [count * side for count, side in zip(self.disc_grid, patch, strict=True)]
            self.whole_rows = int(layout.max()) + 2
        self.register_buffer("layout", layout, persistent=False)
        self.register_buffer("from_disc", torch.isin(torch.arange(self.num_outputs), torch.tensor(disc_outputs)), False)
        self.view = WholeView(size)
        self.disc: Any = nn.ModuleList([DiscHead(self, DiscView(disc_size))] if disc_outputs else [])
        self.adopt({"cup_ratio": cup_ratio})

    @classmethod
    def output_arguments(cls, tasks: Tasks) -> dict[str, Any]:
        return {"task_outputs": tasks.task_outputs, "disc_outputs": tasks.disc_outputs}

    def adopt(self, arguments: Mapping[str, Any]) -> None:
        wanted = _Options(cup_ratio=arguments.get("cup_ratio", False))  # a command line gives "false" as text
        # Recorded only when true, so that a run which began before the option existed still resumes.
        if wanted.cup_ratio and "cup_ratio" not in self.arguments:
            self.arguments["cup_ratio"] = True
            for head in self.disc:
                head.add_cup_ratio()

    def output_weights(self) -> list[nn.Parameter]:
        parts = [part for head in self.disc for part in (head.classifier, head.whole, *head.cup_terms)]
        own = [weight for part in parts for weight in part.parameters()]
        return [*super().output_weights(), *own, *(head.when_unsure for head in self.disc)]

    def frozen_views(self) -> list[nn.Module]:
        """Each view with the backbone's frozen part. The network takes their outputs, joined along the height."""
        views = [self.view, *(head.view for head in self.disc)]
        return [FrozenView(view, self.backbone.frozen()) for view in views]

    def forward_branches(self, image: Tensor, perturb: bool = False) -> tuple[Tensor, Tensor]:
        outputs = self._read(self._maps(image, perturb))
        return outputs["per_output"], outputs["branches"]

    def forward_outputs(self, image: Tensor) -> dict[str, Tensor]:
        maps = self._maps(image, False)
        read = self._read(maps)
        outputs = {
            "logits": read["branches"].mean(0),
            "attention": self._laid_out(
                read["attention"], read.get("disc_attention"), maps.get("place"), self.from_disc
            ),
            "features": maps["whole"].mean((2, 3)),
        }
        for head in self.disc:
            outputs["disc_confidence"] = maps["place"][:, 2]
            for term in head.cup_terms:
                outputs[term.measurement] = maps["place"][:, 3]
        return outputs

    def cut_at_last_map(self, image: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        maps = self._maps(image, False)
        names = [name for name in ("whole", "disc") if name in maps]

        def to_logits(joined: Tensor) -> Tensor:
            parts = joined.split([maps[name].shape[2] for name in names], 2)
            return self._read(maps | dict(zip(names, parts, strict=True)))["branches"].mean(0)

        return torch.cat([maps[name] for name in names], 2), to_logits

    def on_photo(self, maps: Tensor, image: Tensor) -> Tensor:
        if not self.disc:
            return self._laid_out(maps, None, None, self.from_disc)
        rows = self.whole_rows - 1 if self.whole_rows else maps.shape[2] // 2
        whole, disc = maps[:, :, :rows], maps[:, :, rows:]
        return self._laid_out(
            whole, disc, self.disc[0].view(image)[1], disc.abs().sum((2, 3)) > whole.abs().sum((2, 3))
        )

    def _maps(self, image: Tensor, perturb: bool) -> dict[str, Tensor]:
        """Each view's last map and class token, from photos or from the output of ``frozen_views``."""
        cached = image.shape[1] != 3
        rows = self.whole_rows if self.whole_rows > 0 else image.shape[2] // (1 + len(self.disc)) - 1
        whole, token = self.backbone.forward_with_token(image[:, :, :rows] if cached else self.view(image)[0], perturb)
        maps = {"whole": whole, "whole_token": token}
        for head in self.disc:
            view, place = (image[:, :, rows + 1 : -1], image[:, :4, -1, 0]) if cached else head.view(image)
            disc, token = self.backbone.forward_with_token(view, False)
            maps.update({"disc": disc, "disc_token": token, "place": place})
        return maps

    def _read(self, maps: dict[str, Tensor]) -> dict[str, Tensor]:
        features, attention = self.decoupling(maps["whole"])
        scores = self._scores(features, maps["whole"], maps["whole_token"])
        read = {"attention": attention}
        for head in self.disc:
            disc_features, disc_attention, disc_scores = head(maps["disc"], maps["disc_token"], maps["place"])
            features = torch.where(self.from_disc[:, None], disc_features, features)
            scores = torch.where(self.from_disc, disc_scores, scores)
            read["disc_attention"] = disc_attention
        read.update({"per_output": features, "branches": self._logits(scores)})
        return read

    def _laid_out(self, whole: Tensor, disc: Tensor | None, place: Tensor | None, from_disc: Tensor) -> Tensor:
        """Each output's map from its own view, on a grid of the photo."""
        if self.whole_rows > 0:
            padded = F.pad(whole.squeeze(-1), [1, 0])  # the corners take the zero in front
            whole = padded.index_select(2, self.layout.flatten() + 1).unflatten(2, list(self.layout.shape))
        for head in self.disc:
            if disc is not None and place is not None:
                square = disc.squeeze(-1).unflatten(2, self.disc_grid) if self.whole_rows > 0 else disc
                laid = head.view.on_photo(square.float(), place, list(whole.shape[2:]))
                whole = torch.where(from_disc[..., None, None], laid, whole.float())
        return whole


class _Options(Validated):
    cup_ratio: bool


class FrozenView(nn.Module):
    """From photos to what the frozen layers make of one view, with the view's place in a further row."""

    def __init__(self, view: Any, layers: nn.Module) -> None:
        super().__init__()
        self.view, self.layers = view, layers
        # The whole view costs most, and part of the photos show well enough what another camera does to it.
        self.is_costly = isinstance(view, WholeView)

    def forward(self, photos: Tensor, seeds: Sequence[int] = ()) -> Tensor:
        """With a seed for each photo, through another camera."""
        pixels, place = (
            self.view.changed(photos, list(map(np.random.default_rng, seeds))) if seeds else self.view(photos)
        )
        features = self.layers(pixels).float()
        row = torch.zeros_like(features[:, :, :1])
        row[:, : place.shape[1], 0, 0] = place
        return torch.cat([features, row], 2)
