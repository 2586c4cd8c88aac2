"""A progress bar."""

import sys
from typing import Any

from ignite.engine import Engine, Events
from tqdm import tqdm

from monai_psscreen.utils.distributed import is_main


class ProgressHandler:
    """Show the time left for the whole run. Outside a terminal the bar is redrawn only twice a minute.

    Args:
        name: shown in front of the bar.
        all_epochs: count the steps of every epoch, for a trainer; an evaluator makes one pass.
    """

    def __init__(self, name: str, *, all_epochs: bool = False) -> None:
        self.name = name
        self.all_epochs = all_epochs
        self._bar: Any = None

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(Events.EPOCH_STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: self._bar.close())

    def _open(self, engine: Any) -> None:
        state = engine.state
        self._bar = tqdm(
            desc=f"{self.name} {state.epoch}/{state.max_epochs}" if self.all_epochs else self.name,
            total=state.epoch_length * (state.max_epochs if self.all_epochs else 1),
            initial=state.iteration,
            unit="batch",
            leave=False,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
        )

    def _advance(self, engine: Any) -> None:
        losses = getattr(engine.state, "losses", None)
        if losses:
            self._bar.set_postfix(loss=f"{losses['total']:.3f}", refresh=False)
        self._bar.update()
