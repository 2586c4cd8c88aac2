"""Writing the results of an evaluation or a screening run, on the first rank."""

from typing import Any

from ignite.engine import Engine, Events

from monai_psscreen.reports.evaluation_files import write_evaluation
from monai_psscreen.reports.screening_files import write_screening
from monai_psscreen.utils.distributed import is_main
from monai_psscreen.workflows import Evaluation
from monai_psscreen.workflows.screened import Outputs, screen_evaluation


class EvaluationWriter:
    """Write ``metrics.json``, ``scores.csv`` and ``report.html`` when a :class:`ScreeningEvaluator` completes.

    Args:
        plan: what is evaluated.
    """

    def __init__(self, plan: Evaluation) -> None:
        self._evaluation = plan

    def attach(self, engine: Engine) -> None:
        if is_main():
            # This comes first, so that its warnings stand above the figures in the log.
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._screen)
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _screen(self, engine: Any) -> None:
        state = engine.state
        outputs = Outputs(state.logits, state.pooled_features, state.measurements)
        state.screened = screen_evaluation(self._evaluation, state.scores, outputs)
        for dataset, shift in state.screened.shift.items():
            shift.log(f"{dataset}: ")

    def _write(self, engine: Any) -> None:
        write_evaluation(self._evaluation, engine.state.screened)


class ScreeningWriter:
    """Write ``predictions.csv``, ``patients.csv`` and ``report.html`` when a :class:`FolderEvaluator` completes."""

    def attach(self, engine: Any) -> None:
        if is_main():
            engine.add_event_handler(Events.COMPLETED, lambda: write_screening(engine.state.job))
