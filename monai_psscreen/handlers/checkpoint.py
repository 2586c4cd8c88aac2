"""Keeping the best model, and the state that a killed run resumes from."""

import logging
import pickle
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_psscreen._files import atomic
from monai_psscreen.engines import TrainingPlan
from monai_psscreen.engines.process import from_main, is_main
from monai_psscreen.errors import InputError
from monai_psscreen.metrics.calibration import calibration_record, fit_decisions
from monai_psscreen.store import ModelInfo, StoredModel, serialize

__all__ = ["CheckpointHandler"]

logger = logging.getLogger(__name__)

_STATE_VERSION = 1


class CheckpointHandler:
    """After each epoch, store the model if it is the best so far, and then the state that a run resumes from.

    The best model has the highest validation mF, or what ``keep`` names, among the epochs after the method's warm-up,
    or among all epochs while there is no later one. Without such a figure it is the latest. Attach this after the
    validation handler.
    """

    def __init__(self, plan: TrainingPlan, *, validator: Engine) -> None:
        self._plan = plan
        self._validator = validator
        self._best: dict[str, Any] | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._restore)
        if is_main():
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._keep_best)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._save_state)
            engine.add_event_handler(Events.COMPLETED, self._conclude)

    @staticmethod
    def _parts(engine: Any) -> dict[str, Any]:
        parts = {"method": engine.method, "optimizer": engine.optimizer, "schedule": engine.lr_scheduler}
        parts["scaler"] = engine.grad_scaler if engine.grad_scaler.is_enabled() else None
        return {name: part for name, part in parts.items() if part is not None}

    def _restore(self, engine: Any) -> None:
        if not self._plan.settings.resume or engine.state.epoch:
            return
        state = from_main(self._read_state() if is_main() else None)
        if state is None:
            logger.info("No epoch has been saved yet, so training starts from the beginning.")
            return
        for name, part in self._parts(engine).items():
            if name in state:
                part.load_state_dict(state[name])
        engine.state.epoch = state["epoch"]
        engine.state.iteration = state["epoch"] * engine.state.epoch_length
        self._best = state["best"]
        logger.info("Resuming after epoch %d of %d.", state["epoch"], engine.state.max_epochs)

    def _read_state(self) -> dict[str, Any] | None:
        path = self._plan.run_folder / "state.pt"
        if not path.is_file():
            return None
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"Cannot resume: {path} is damaged. Leave --resume out to start a new run.") from error
        if state["format_version"] > _STATE_VERSION:
            raise InputError(f"{path} was written by a newer release. Upgrade monai_psscreen.")
        return state

    def _keep_best(self, engine: Any) -> None:
        validation: Any = self._validator.state
        score = validation.metrics.get(self._plan.settings.keep)
        rank = [engine.method.warmed_up, engine.state.epoch if score is None else score]
        if self._best is not None and rank <= self._best["rank"]:
            return
        model = StoredModel(self._plan.settings.bundle_root)
        if not self._holds_this_run(model):
            # After the first time, it was put there while the run was stopped.
            again = "" if self._best is None else f"_in_epoch_{engine.state.epoch}"
            model._copy_to(self._plan.run_folder / f"replaced{again}")
        facts = {
            "method": type(engine.method).__name__,
            "method_options": engine.method.options,
            "epoch": engine.state.epoch,
        }
        info = self._plan._describe(engine.network, **facts, validation=validation.metric_details)
        model._save(engine.network, self._calibrated(info) if self._plan.settings.fit_thresholds else info)
        self._best = {"rank": rank, "epoch": engine.state.epoch, "mF": validation.metrics.get("mF")}
        logger.info("Kept the model of epoch %d.", engine.state.epoch)

    def _calibrated(self, info: ModelInfo) -> ModelInfo:
        """As ``psscreen calibrate`` would leave it."""
        state: Any = self._validator.state
        if not self._plan.collection.split("valid"):
            return info
        decisions, _ = fit_decisions(state.logits, state.scores, self._plan.tasks, info, sensitivity=None)
        origin = info.origin | {"calibration": calibration_record(state.scores, split="valid", sensitivity=None)}
        return info.model_copy(update={**dict(decisions), "origin": origin})

    def _holds_this_run(self, model: StoredModel) -> bool:
        try:
            return model._info.origin.get("run") == self._plan.run_folder.name
        except InputError:
            return False

    def _save_state(self, engine: Engine) -> None:
        state = {name: part.state_dict() for name, part in self._parts(engine).items()}
        state |= {"format_version": _STATE_VERSION, "epoch": engine.state.epoch, "best": self._best}
        with atomic(self._plan.run_folder / "state.pt") as partial:
            partial.write_bytes(serialize(state))

    def _conclude(self) -> None:
        if not self._holds_this_run(StoredModel(self._plan.settings.bundle_root)):
            logger.warning("Done, but models/ holds another model: it was put there after this run's best epoch.")
        elif self._best is not None:
            score = "undefined" if self._best["mF"] is None else f"{self._best['mF']:.4f}"
            folder = self._plan.settings.bundle_root / "models"
            logger.info("Done. %s holds the model of epoch %d (validation mF %s).", folder, self._best["epoch"], score)
