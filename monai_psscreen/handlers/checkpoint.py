"""Keeping the best model, and the state that a killed run resumes from."""

import logging
import pickle
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events

from monai_psscreen._distributed import from_main, is_main
from monai_psscreen._files import atomic
from monai_psscreen.errors import InputError
from monai_psscreen.handlers.reference import add_reference
from monai_psscreen.metrics.calibration import fit_decisions
from monai_psscreen.metrics.site_thresholds import fit_across_sites
from monai_psscreen.model_info import CalibrationInfo
from monai_psscreen.store import ModelInfo, StoredModel, serialize
from monai_psscreen.workflows import RunRecord

__all__ = ["CheckpointHandler"]

logger = logging.getLogger(__name__)

_STATE_VERSION = 1


class CheckpointHandler:
    """After each validation, store the model if it is the best so far; after each epoch, the state for resuming.

    The best model has the highest validation mF, or what ``keep`` names, among the epochs after the method's warm-up,
    or among all epochs while there is no later one. Without such a figure it is the latest. Attach this after the
    validation handler. The last epoch is validated whatever that handler's interval.

    Args:
        plan: the run's record.
    """

    def __init__(self, plan: RunRecord, *, validator: Any) -> None:
        self._record, self._settings = plan, plan.data.settings
        self._validator = validator
        self._best: dict[str, Any] | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._restore)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate_last)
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
        if not self._settings.resume or engine.state.epoch:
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
        path = self._record.folder / "state.pt"
        if not path.is_file():
            return None
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"Cannot resume: {path} is damaged. Leave --resume out to start a new run.") from error
        if state["format_version"] > _STATE_VERSION:
            raise InputError(f"{path} was written by a newer release. Upgrade monai_psscreen.")
        return state

    def _validate_last(self, engine: Engine) -> None:
        if self._validator.state.epoch != engine.state.epoch == engine.state.max_epochs:
            self._validator.run(engine.state.epoch)

    def _keep_best(self, engine: Any) -> None:
        validation = self._validator.state
        if validation.epoch != engine.state.epoch:
            return
        score = validation.metrics.get(self._settings.keep)
        rank = [engine.method.warmed_up, engine.state.epoch if score is None else score]
        if self._best is not None and rank <= self._best["rank"]:
            return
        model = StoredModel(self._settings.bundle_root)
        if not self._holds_this_run(model):
            # After the first time, it was put there while the run was stopped.
            again = "" if self._best is None else f"_in_epoch_{engine.state.epoch}"
            model.copy_to(self._record.folder / f"replaced{again}")
        info = self._record.describe(engine, validation.metric_details)
        model.save(engine.network, self._calibrated(info) if self._settings.fit_thresholds else info)
        self._best = {"rank": rank, "epoch": engine.state.epoch, "mF": validation.metrics.get("mF")}
        logger.info("Kept the model of epoch %d.", engine.state.epoch)

    def _calibrated(self, info: ModelInfo) -> ModelInfo:
        """With thresholds that are fitted on the validation photos."""
        state, data = self._validator.state, self._record.data
        if not data.collection.split("valid"):
            return info
        if self._settings.fit_thresholds == "sites":
            sites = np.array([data.collection.sites[dataset] for dataset in state.scores.datasets])
            decisions = fit_across_sites(state.logits, state.scores, data.tasks, info, sites)
        else:
            decisions, _ = fit_decisions(state.logits, state.scores, data.tasks, info, sensitivity=None)
        datasets = list(state.scores.by_dataset())
        return info.with_decisions(
            decisions, CalibrationInfo(split="valid", datasets=datasets, photos=len(state.logits))
        )

    def _holds_this_run(self, model: StoredModel) -> bool:
        try:
            return model.info.origin.run == self._record.folder.name
        except InputError:
            return False

    def _save_state(self, engine: Engine) -> None:
        state = {name: part.state_dict() for name, part in self._parts(engine).items()}
        state |= {"format_version": _STATE_VERSION, "epoch": engine.state.epoch, "best": self._best}
        with atomic(self._record.folder / "state.pt") as partial:
            partial.write_bytes(serialize(state))

    def _conclude(self, engine: Engine) -> None:
        model = StoredModel(self._settings.bundle_root)
        if not self._holds_this_run(model):
            logger.warning("Done, but models/ holds another model: it was put there after this run's best epoch.")
        elif self._best is not None:
            if model.info.reference is None:
                add_reference(model, self._record.data, engine)
            score = "undefined" if self._best["mF"] is None else f"{self._best['mF']:.4f}"
            folder = self._settings.bundle_root / "models"
            logger.info("Done. %s holds the model of epoch %d (validation mF %s).", folder, self._best["epoch"], score)
