"""Training in rounds, as one clinic of a federation."""

import copy
import logging
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents

from monai_psscreen.store import serialize
from monai_psscreen.utils.distributed import is_main
from monai_psscreen.utils.files import atomic
from monai_psscreen.workflows import TrainingData

logger = logging.getLogger(__name__)


class RoundHandler:
    """Leave the tasks that this clinic does not label as they came, and go on learning past ``epochs``.

    ``initialize`` adds it to a config that ``MonaiAlgo`` runs.

    Args:
        final_weights: where the state dict goes after each round.
    """

    def __init__(self, data: TrainingData, *, final_weights: Path | None = None) -> None:
        labelled = data.collection.trained_tasks()
        self._unlabelled = data.tasks.outputs_of(name for name in data.tasks if name not in labelled)
        self._epochs = data.settings.epochs
        self._final_weights = final_weights
        self._received: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._remember)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._restore)
        if engine.lr_scheduler is not None:
            start = copy.deepcopy(engine.lr_scheduler.state_dict())
            rates = [group["lr"] for group in engine.optimizer.param_groups]
            engine.add_event_handler(Events.EPOCH_STARTED, self._restart_schedule, start, rates)
        if self._final_weights and is_main():
            engine.add_event_handler(Events.COMPLETED, self._save, self._final_weights)

    def _remember(self, engine: Any) -> None:
        rows = torch.tensor(self._unlabelled, dtype=torch.long).to(engine.state.device)
        self._received = [(weight, rows, weight.detach()[rows]) for weight in per_output(engine.network).values()]

    @torch.no_grad()
    def _restore(self) -> None:
        """With nothing to oppose it, weight decay would pull these rows to zero at Adam's full rate."""
        for weight, rows, values in self._received:
            weight[rows] = values

    def _restart_schedule(self, engine: Any, start: dict[str, Any], rates: list[float]) -> None:
        if engine.state.epoch > 1 and (engine.state.epoch - 1) % self._epochs == 0:
            logger.warning("The schedule has ended, and starts again. Set epochs to the rounds times the local epochs.")
            engine.lr_scheduler.load_state_dict(copy.deepcopy(start))
            for group, rate in zip(engine.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate

    def _save(self, engine: Any, path: Path) -> None:
        with atomic(path) as partial:
            partial.write_bytes(serialize({name: value.cpu() for name, value in engine.network.state_dict().items()}))


def per_output(network: Any) -> dict[str, torch.Tensor]:
    """By name, the weights that have a row for each output. A network for each task has none, and needs none."""
    own = set(network.output_weights()) if hasattr(network, "classifier") else set()
    return {name: weight for name, weight in network.named_parameters() if weight in own}
