"""The trainer."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import EventEnum, Events
from monai.engines import IterationEvents, SupervisedTrainer
from pydantic import TypeAdapter
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from monai_psscreen.errors import InputError
from monai_psscreen.methods import Method
from monai_psscreen.networks.backbones.backbone import backbones_of
from monai_psscreen.networks.base import ScreeningNetwork
from monai_psscreen.networks.inferer import PhotoInferer, to_device
from monai_psscreen.transforms.slots import PerPhotod, refuse_per_photo_transforms, refuse_photo_transforms
from monai_psscreen.utils.devices import send, tune_for

logger = logging.getLogger(__name__)

_READ_LOSSES_EVERY = 25
_TOO_MANY_WEIGHTS_FOR_A_CPU = 20e6


class TrainerEvents(EventEnum):
    """``LOSSES_READ``: ``state.losses`` holds each term's mean since the last time, over all ranks."""

    LOSSES_READ = "losses_read"


class DualStreamTrainer(SupervisedTrainer):
    """Train a :class:`Method`, such as PSScreen's two streams. ``network`` stays the method's bare network.

    Every step seeds PyTorch and the augmentation from the seed, the step and the rank, so no random state needs
    saving. Losses stay on the device and are read every 25 steps, so the trainer itself never waits for a GPU.

    Args:
        train_data_loader: yields dictionaries with ``image`` and ``label``.
        lr_scheduler: advanced after every step or, with ``schedule_by_epoch``, after every epoch.
        random_transforms: MONAI's own, applied to each photo on the device, before ``augmentation``.
        augmentation: a randomizable dictionary transform, applied to each batch on the device.
        inferer: sets the precision.
        compile: use ``torch.compile``; ``auto`` does so for a static method, on a GPU where a trial compiles.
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
        schedule_by_epoch: bool = False,
        random_transforms: Any = (),
        augmentation: Any = None,
        inferer: PhotoInferer | None = None,
        train_handlers: Sequence[Any] | None = None,
        seed: int = 0,
        compile: bool | str = "auto",
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        dataset = getattr(train_data_loader, "dataset", None)
        refuse_photo_transforms(getattr(dataset, "transform", None))
        refuse_per_photo_transforms(augmentation)
        _check_optimizer(method, optimizer, lr_scheduler)
        if random_transforms and getattr(dataset, "gives_features", False):
            raise InputError("train#random_transforms cannot act on cached features. Set cached_views to 0.")
        device = torch.device(device)
        inferer = inferer or PhotoInferer()
        self.method = to_device(method, device)
        step: Any = method
        if dist.is_initialized():
            devices = [device] if device.type == "cuda" else None
            step = DistributedDataParallel(step, devices, find_unused_parameters=not method.static_graph)
        if _should_compile(compile, method, device, compile_kwargs or {}):
            step = torch.compile(step, **(compile_kwargs or {}))
        super().__init__(
            device=device,
            max_epochs=int(max_epochs),
            train_data_loader=train_data_loader,
            network=method.network,
            optimizer=optimizer,
            loss_function=step,
            inferer=inferer,
            decollate=False,
            event_names=[TrainerEvents],
        )
        self.lr_scheduler = lr_scheduler
        self.augmentation = augmentation
        self._random_transforms = PerPhotod(random_transforms) if random_transforms else None
        # It is not called `scaler`, because MONAI replaces that attribute on every run.
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=inferer.dtype(device) == torch.float16)
        self._exactness = partial(inferer.exactness, device)
        self.state.seed = seed
        self._unread: list[dict[str, torch.Tensor]] = []
        self.add_event_handler(Events.STARTED, lambda: tune_for(device))
        self.add_event_handler(Events.STARTED, self._warn_without_gpu)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED(every=_READ_LOSSES_EVERY), self._read_losses)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        if lr_scheduler is not None:
            by_epoch = TypeAdapter(bool).validate_python(schedule_by_epoch)
            self.add_event_handler(
                Events.EPOCH_COMPLETED if by_epoch else IterationEvents.MODEL_COMPLETED, lambda: lr_scheduler.step()
            )
        self._register_handlers(train_handlers or [])

    def _warn_without_gpu(self) -> None:
        weights = sum(weight.numel() for weight in self.method.parameters() if weight.requires_grad)
        if weights > _TOO_MANY_WEIGHTS_FOR_A_CPU and self.state.device.type == "cpu" and not torch.cuda.is_available():
            logger.warning(
                "PyTorch %s sees no GPU, and training %d million weights on a CPU can take days. Add "
                "configs/quick.json; or, if there is a GPU, install a build of PyTorch that suits its driver.",
                torch.__version__,
                weights / 1e6,
            )

    def _start_epoch(self) -> None:
        sampler = getattr(self.data_loader, "batch_sampler", None)
        if sampler is not None and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.state.epoch - 1)
        self._seed(0, self.state.epoch)
        self.method.start_epoch(self.state.epoch - 1)
        self.method.train()

    def _seed(self, *counters: int) -> int:
        entropy = [self.state.seed, self.state.rank, *counters]
        for_torch, other = np.random.SeedSequence(entropy).generate_state(2).tolist()
        torch.manual_seed(for_torch)
        return other

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        seed = self._seed(1, self.state.iteration)
        keys = [key for key, value in batchdata.items() if torch.is_tensor(value) or key in ("image", "perturbed")]
        batch = {key: send(batchdata[key], self.state.device) for key in keys}
        if self._random_transforms is not None:
            batch = self._random_transforms.set_random_state(seed ^ 1)(batch)
        if self.augmentation is not None:
            batch = self.augmentation.set_random_state(seed)(batch)

        self.method.epoch_progress = (self.state.iteration - 1) % self.state.epoch_length / self.state.epoch_length
        self.optimizer.zero_grad()
        losses = self.inferer(batch["image"], lambda image: self.loss_function(batch | {"image": image}))
        self._unread.append({name: loss.detach() for name, loss in losses.items()})
        self.state.output = batch | {"loss": losses["total"].detach(), "losses": self._unread[-1]}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        with self._exactness():
            self.grad_scaler.scale(losses["total"]).backward()
        if self.state.iteration == 1:
            self.method.require_gradients()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        if isinstance(self.network, ScreeningNetwork):
            self.network.restore_held()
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
        if dist.is_initialized():  # Every rank must validate the model that the first one stores.
            for buffer in self.network.buffers():
                dist.broadcast(buffer, 0)
        if not torch.stack([tensor.isfinite().all() for tensor in self.network.state_dict().values()]).all():
            raise self._diverged("The weights are")

    def _diverged(self, subject: str) -> InputError:
        return InputError(
            f"{subject} not finite at step {self.state.iteration}, so training has stopped. The last good model is "
            "unchanged. Try a lower learning_rate, or precision float32."
        )


def _should_compile(wanted: bool | str, method: Method, device: torch.device, options: dict[str, Any]) -> bool:
    if not (wanted is True or (wanted == "auto" and device.type == "cuda" and method.static_graph)):
        return False
    if dist.is_initialized() and any(backbone.checkpointing for backbone in backbones_of(method)):
        # The graph is cut at each bucket of gradients, and one piece then changes what another saved for recomputing.
        logger.warning("Not compiling, which fails with activation_checkpointing on several ranks.")
        return False
    if wanted == "auto":
        try:
            torch.compile(lambda x: x + 1, **options)(torch.zeros(2, device=device))
        except Exception as error:  # Triton, a C compiler or Python.h may be missing, or the GPU too old.
            cause = str(error).strip().partition("\n")[0]
            logger.warning("Training without compilation, which is slower, because a trial failed: %s", cause)
            return False
    return True


def _check_optimizer(method: Method, optimizer: Optimizer, schedule: Any) -> None:
    if isinstance(schedule, ReduceLROnPlateau):
        raise InputError("lr_scheduler: the trainer gives a schedule no metric, so ReduceLROnPlateau cannot work.")
    if getattr(schedule, "optimizer", optimizer) is not optimizer:
        raise InputError(
            'lr_scheduler acts on another optimiser than the trainer\'s. Give it "optimizer": "@optimizer".'
        )
    given = {weight for group in optimizer.param_groups for weight in group["params"]}
    trainable = {weight for weight in method.parameters() if weight.requires_grad}
    if not given & trainable:
        raise InputError('optimizer holds none of the weights that train. Give it "params": "$@method.parameters()".')
    if trainable - given:
        message = "optimizer leaves out %d of the method's %d tensors, which will not train."
        logger.warning(message, len(trainable - given), len(trainable))
