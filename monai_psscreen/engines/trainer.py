"""The trainer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import EventEnum, Events
from monai.engines import IterationEvents, SupervisedTrainer
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils._triton import has_triton

from monai_psscreen.engines.inferer import PhotoInferer, place
from monai_psscreen.engines.process import tune_for
from monai_psscreen.errors import InputError
from monai_psscreen.methods import Method
from monai_psscreen.networks import Backbone

__all__ = ["DualStreamTrainer", "TrainerEvents", "build_optimizer", "build_schedule"]

_READ_LOSSES_EVERY = 25


class TrainerEvents(EventEnum):
    """``LOSSES_READ``: ``state.losses`` holds each term's mean since the last time, over all ranks."""

    LOSSES_READ = "losses_read"


def build_optimizer(
    method: Method,
    *,
    learning_rate: float,
    weight_decay: float,
    device: torch.device,
    name: str = "adam",
    backbone_learning_rate: float | None = None,
    layer_decay: float = 1.0,
) -> Optimizer:
    """Move a method to its device, and return an optimiser for it.

    Args:
        name: ``adam``, or ``sgd`` with Nesterov momentum 0.9.
        backbone_learning_rate: for the backbone's last stage, in place of the method's.
        layer_decay: each earlier stage learns at this share of the next one's rate.
    """
    groups = place(method, device).parameter_groups(learning_rate)
    if backbone_learning_rate is not None or layer_decay != 1:
        groups = _layerwise(groups, method, backbone_learning_rate or learning_rate, layer_decay)
    options: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay}
    if name == "sgd":  # the fused one cannot start the momentum of a weight that gets its first gradient late
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, **options)
    return torch.optim.Adam(groups, fused=device.type in ("cpu", "cuda"), **options)


def _layerwise(groups: list[dict[str, Any]], method: Method, rate: float, decay: float) -> list[dict[str, Any]]:
    """Take the backbones' weights out of their groups, and give each part a group of its own."""
    layers: list[dict[str, Any]] = [
        {"params": [weight for weight in part.parameters() if weight.requires_grad], "lr": rate * decay**depth}
        for backbone in method.modules()
        if isinstance(backbone, Backbone)
        for depth, part in enumerate(reversed(backbone.parts))
    ]
    taken = {weight for layer in layers for weight in layer["params"]}
    rest = [group | {"params": [weight for weight in group["params"] if weight not in taken]} for group in groups]
    return [group for group in rest + layers if group["params"]]


def build_schedule(optimizer: Optimizer, *, name: str, epochs: int, steps_per_epoch: int) -> LambdaLR:
    """A schedule that advances every step.

    Args:
        name: ``step`` divides the rate by 10 every 10 epochs, as the paper does; ``cosine`` rises over the first 3%
            of the run and then falls to zero; ``polynomial`` is GCNet's (1 - step / steps) ** 0.9.
    """
    steps = epochs * steps_per_epoch

    def factor(step: int) -> float:
        if name == "step":
            return 0.1 ** (step // (10 * steps_per_epoch))
        if name == "polynomial":
            return max(1 - step / steps, 0) ** 0.9
        return min(1, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

    return LambdaLR(optimizer, factor)


class DualStreamTrainer(SupervisedTrainer):
    """Train a :class:`Method`, such as PSScreen's two streams. ``network`` stays the method's bare network.

    Every step seeds PyTorch and the augmentation from the seed, the step and the rank, so no random state needs
    saving. Losses stay on the device and are read every 25 steps, so the trainer itself never waits for a GPU.

    Args:
        train_data_loader: yields dictionaries with ``image`` and ``label``.
        lr_scheduler: advanced after every step.
        augmentation: a randomizable dictionary transform, applied to each batch on the device.
        inferer: sets the precision.
        compile: use ``torch.compile``; ``auto`` does so on a GPU that Triton serves, for a static method.
        compile_kwargs: passed to ``torch.compile``.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        max_epochs: int,
        train_data_loader: Any,
        method: Method,
        optimizer: Optimizer,
        lr_scheduler: Any = None,
        augmentation: Any = None,
        inferer: PhotoInferer | None = None,
        train_handlers: Sequence[Any] | None = None,
        seed: int = 0,
        compile: bool | str = "auto",
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        device = torch.device(device)
        inferer = inferer or PhotoInferer()
        self.method = place(method, device)
        step: Any = method
        if dist.is_initialized():
            devices = [device] if device.type == "cuda" else None
            step = DistributedDataParallel(step, devices, find_unused_parameters=not method.static_graph)
        if compile is True or (compile == "auto" and device.type == "cuda" and method.static_graph and has_triton()):
            step = torch.compile(step, **(compile_kwargs or {}))
        super().__init__(
            device=device,
            max_epochs=int(max_epochs),
            train_data_loader=train_data_loader,
            network=method.network,
            optimizer=optimizer,
            loss_function=step,
            inferer=inferer,
            non_blocking=True,
            decollate=False,
            event_names=[TrainerEvents],
        )
        self.lr_scheduler = lr_scheduler
        self.augmentation = augmentation
        # Not `scaler`, which MONAI replaces on every run.
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=inferer.dtype(device) == torch.float16)
        self.state.seed = seed
        self._unread: list[dict[str, torch.Tensor]] = []
        self.add_event_handler(Events.STARTED, lambda: tune_for(device))
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED(every=_READ_LOSSES_EVERY), self._read_losses)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        self._register_handlers(train_handlers or [])

    def _start_epoch(self) -> None:
        sampler = getattr(self.data_loader, "batch_sampler", None)
        if sampler is not None and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.state.epoch - 1)
        self._seed(0, self.state.epoch)
        self.method.start_epoch(self.state.epoch - 1)
        self.method.train()

    def _seed(self, *position: int) -> int:
        entropy = [self.state.seed, self.state.rank, *position]
        for_torch, other = np.random.SeedSequence(entropy).generate_state(2).tolist()
        torch.manual_seed(for_torch)
        return other

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        seed = self._seed(1, self.state.iteration)
        tensors = {key: value for key, value in batchdata.items() if isinstance(value, torch.Tensor)}
        batch = {key: value.to(self.state.device, non_blocking=True) for key, value in tensors.items()}
        if self.augmentation is not None:
            batch = self.augmentation.set_random_state(seed)(batch)

        self.method.epoch_progress = (self.state.iteration - 1) % self.state.epoch_length / self.state.epoch_length
        self.optimizer.zero_grad()
        losses = self.inferer(batch["image"], lambda image: self.loss_function(batch | {"image": image}))
        self._unread.append({name: loss.detach() for name, loss in losses.items()})
        self.state.output = batch | {"loss": losses["total"].detach(), "losses": self._unread[-1]}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        self.grad_scaler.scale(losses["total"]).backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        if self.lr_scheduler is not None:
            self.lr_scheduler.step()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _read_losses(self) -> None:
        if not self._unread:
            return
        names = list(self._unread[0])
        means = torch.stack([torch.stack([step[name].float() for name in names]) for step in self._unread]).mean(0)
        if dist.is_initialized():
            dist.all_reduce(means)
            means /= dist.get_world_size()
        self.state.losses = dict(zip(names, means.tolist(), strict=True))
        self.state.losses_steps = len(self._unread)
        self._unread.clear()
        if not math.isfinite(self.state.losses["total"]):
            raise self._diverged("The loss is")
        self.fire_event(TrainerEvents.LOSSES_READ)

    def _end_epoch(self) -> None:
        self._read_losses()
        self._share_buffers()
        if not torch.stack([tensor.isfinite().all() for tensor in self.network.state_dict().values()]).all():
            raise self._diverged("The weights are")

    def _share_buffers(self) -> None:
        """Every rank validates the model that the first one stores."""
        for buffer in self.network.buffers() if dist.is_initialized() else ():
            dist.broadcast(buffer, 0)

    def _diverged(self, subject: str) -> InputError:
        return InputError(
            f"{subject} not finite at step {self.state.iteration}, so training has stopped. The last good model is "
            "unchanged. Try a lower learning_rate, or precision float32."
        )
