"""The record of a run: its settings, splits, log and TensorBoard events."""

import json
import logging
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from ignite.engine import Engine, Events

from monai_psscreen.data import PhotoDataset
from monai_psscreen.engines import TrainerEvents
from monai_psscreen.metrics.summary import summary_rows
from monai_psscreen.utils.distributed import from_main, is_main
from monai_psscreen.utils.files import write_json, write_text, writing
from monai_psscreen.utils.results import sole_writer
from monai_psscreen.utils.spreadsheet import as_path, write_csv
from monai_psscreen.workflows import RunRecord
from monai_psscreen.workflows.runs import FINGERPRINTS, SETTINGS, WIRING, read_summary
from monai_psscreen.workflows.training import require_started

logger = logging.getLogger(__name__)


class RunFolderHandler:
    """When training starts: open the run's folder and log, and prepare the photos. Attach it first.

    Args:
        plan: the run's record.
        datasets: those whose caches are filled.
    """

    def __init__(self, plan: RunRecord, *, datasets: list[PhotoDataset]) -> None:
        self._record = plan
        self._datasets = datasets
        self._log: logging.Handler | None = None
        self._open = ExitStack()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    def _start(self, engine: Any) -> None:
        folder, data = self._record.folder, self._record.data
        require_started(engine.network, data)
        if is_main():
            self._open.enter_context(sole_writer(data.settings.bundle_root / "models"))
        summary = self._record.summary(engine)
        begun = (folder / SETTINGS).is_file() and is_main()
        earlier = from_main(read_summary(folder) if begun else None)
        if earlier:
            self._record.require_same(earlier, summary)
        for dataset in self._datasets:
            dataset.fill_cache()
        if not is_main():
            return
        if not begun:
            rows = ((r.dataset, as_path(r.name), r.patient, r.split) for r in data.collection.records)
            write_csv(folder / "splits.csv", ["dataset", "image", "patient", "split"], rows)
            write_text(folder / FINGERPRINTS, "".join(f"{each}\n" for each in sorted(self._record.fingerprints())))
        write_text(folder / WIRING, json.dumps(self._record.wiring(), indent=4, default=repr))
        write_json(folder / SETTINGS, summary)
        self._open_log()
        # It is added only now, so that it runs after all other handlers.
        if not engine.has_event_handler(self._close, Events.COMPLETED):
            engine.add_event_handler(Events.COMPLETED, self._close)
        logger.info("Run %s on %s. Outputs: %s.", folder, engine.state.device, ", ".join(data.tasks))
        logger.info("Settings: %s", json.dumps(summary["settings"]))
        logger.info("Built: %s", json.dumps(summary["built"]))
        data.log()

    def _open_log(self) -> None:
        path = self._record.folder / "train.log"
        with writing(path):
            self._log = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        self._log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logging.getLogger("monai_psscreen").addHandler(self._log)

    def _close(self) -> None:
        self._open.close()
        if self._log is not None:
            logging.getLogger("monai_psscreen").removeHandler(self._log)
            self._log.close()
            self._log = None

    def _fail(self, _: Engine, error: BaseException) -> None:
        if self._log is not None:
            self._log.handle(logging.makeLogRecord({"msg": f"Stopped: {error!r}", "levelname": "ERROR"}))
        self._close()
        raise error  # Ignite drops an exception that has a handler.


class TrainingLogHandler:
    """Write each loss term, the method's statistics and the validation metrics to the log and to TensorBoard.

    Attach it before the handler that runs ``validator``.

    Args:
        plan: the run's record.
    """

    def __init__(self, plan: RunRecord, *, validator: Engine) -> None:
        self._record = plan
        self._validator = validator
        self._writer: Any = None
        self._sums: dict[str, float] = defaultdict(float)

    def attach(self, engine: Engine) -> None:
        if is_main():
            engine.add_event_handler(TrainerEvents.LOSSES_READ, self._losses)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._epoch)
            engine.add_event_handler(Events.COMPLETED, self._close)
            self._validator.add_event_handler(Events.COMPLETED, lambda: self._validation(engine))

    def _write(self, engine: Engine, scalars: dict[str, float]) -> None:
        with writing(self._record.folder):
            if self._writer is None:
                from torch.utils.tensorboard import SummaryWriter

                # A resumed run hides the steps that the interrupted one logged after its last saved state.
                self._writer = SummaryWriter(str(self._record.folder), purge_step=engine.state.iteration)
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, engine.state.iteration)
            self._writer.flush()

    def _losses(self, engine: Any) -> None:
        for name, value in engine.state.losses.items():
            self._sums[name] += value * engine.state.losses_steps / engine.state.epoch_length
        scalars = {f"loss/{name}": value for name, value in engine.state.losses.items()}
        self._write(engine, scalars | {"learning_rate": engine.optimizer.param_groups[0]["lr"]})

    def _epoch(self, engine: Any) -> None:
        losses = "  ".join(f"{name} {value:.4f}" for name, value in self._sums.items())
        logger.info("Epoch %d/%d  %s", engine.state.epoch, engine.state.max_epochs, losses)
        self._sums.clear()
        statistics = engine.method.epoch_statistics()
        if statistics:
            logger.info("%s", "  ".join(f"{name} {value:.2f}" for name, value in statistics.items()))
            self._write(engine, statistics)

    def _validation(self, trainer: Engine) -> None:
        state: Any = self._validator.state
        scalars = {f"validation/{name}": value for name, value in state.metrics.items()}
        for dataset, task, metrics in summary_rows(state.metric_details):
            defined = {name: value for name, value in metrics.items() if name != "n" and value is not None}
            scalars |= {f"validation_{name}/{dataset}/{task}": value for name, value in defined.items()}
        self._write(trainer, scalars)

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
