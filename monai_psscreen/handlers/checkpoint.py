"""Keeping the best model, and the state that a killed run resumes from."""

import logging
import pickle
import shutil
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_psscreen.errors import InputError
from monai_psscreen.store import StoredModel, serialize
from monai_psscreen.utils.distributed import from_main, is_main
from monai_psscreen.utils.files import atomic
from monai_psscreen.workflows import RunRecord
from monai_psscreen.workflows.finishing import finish_model

logger = logging.getLogger(__name__)

_STATE_VERSION = 2


class CheckpointHandler:
    """After each validation, store the model if it is the best so far; after each epoch, the state for resuming.

    Both stay in the run's folder. When training ends, the best model gets its referral policy and moves to ``models/``.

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
        self._stored: str | None = None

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
        # Version 1 kept an unfinished run's best model in models/.
        if state["format_version"] == 1 and self._holds_this_run():
            model = StoredModel(self._settings.bundle_root)
            if model.info.reference is None:
                StoredModel(self._record.folder).replace_with(model)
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
        info = self._record.describe(engine, validation.metric_details)
        StoredModel(self._record.folder).save(engine.network, info, keep_earlier=False)
        self._best = {"rank": rank, "epoch": engine.state.epoch, "mF": validation.metrics.get("mF")}
        logger.info("Kept the model of epoch %d.", engine.state.epoch)

    def _holds_this_run(self) -> bool:
        try:
            return StoredModel(self._settings.bundle_root).info.origin.run == self._record.folder.name
        except InputError:
            return False

    def _save_state(self, engine: Engine) -> None:
        state = {name: part.state_dict() for name, part in self._parts(engine).items()}
        state |= {"format_version": _STATE_VERSION, "epoch": engine.state.epoch, "best": self._best}
        with atomic(self._record.folder / "state.pt") as partial:
            partial.write_bytes(serialize(state))

    def _conclude(self, engine: Any) -> None:
        """Only now does the run's model take the place of the one in use."""
        model, best = StoredModel(self._settings.bundle_root), StoredModel(self._record.folder)
        if best.weights_path.is_file():
            datasets = engine.data_loader.dataset, self._validator.data_loader.dataset
            best.info = finish_model(best, self._record.data, *datasets, device=engine.state.device)
            # In a federation the trainer ends once in every round, and those models are only steps on the way.
            if self._stored is None or not self._holds_this_run() or model.info.id != self._stored:
                model.keep(self._record.folder)
            model.replace_with(best)
            self._stored = model.info.id
            shutil.rmtree(best.weights_path.parent)
        elif self._settings.resume:
            logger.warning("This run has no new model, so no threshold was fitted. psscreen calibrate changes them.")
        if not self._holds_this_run():
            logger.warning("Done, but models/ holds another model: it was put there after this run's best epoch.")
        elif self._best is not None:
            score = "undefined" if self._best["mF"] is None else f"{self._best['mF']:.4f}"
            message = "Done. %s holds model %s, of epoch %d (validation mF %s)."
            logger.info(message, model.weights_path.parent, model.info.id, self._best["epoch"], score)
