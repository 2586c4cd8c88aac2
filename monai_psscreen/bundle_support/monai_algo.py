"""Fitting the configs to MONAI's ``MonaiAlgo``, which trains them round by round as a clinic of a federation."""

import copy
import logging
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow
from monai.fl.utils.constants import ModelType

logger = logging.getLogger(__name__)

_HANDLER = "monai_psscreen.handlers.RoundHandler"


def fit_to_algo(workflow: ConfigWorkflow, algo: Any) -> None:
    """``MonaiAlgo`` initialises each of its workflows twice, and changes it in between."""
    parser = workflow.parser
    if workflow is algo.train_workflow and parser.get("train#trainer#max_epochs") == algo.local_epochs:
        # It sets the end of each round itself. The schedule has to span them all.
        parser["train#trainer#max_epochs"] = "$@settings.epochs"
        handlers = [each for each in parser["train#handlers"] if each.get("_target_") != _HANDLER]
        final = algo.model_filepaths[ModelType.FINAL_MODEL]
        own = {"_target_": _HANDLER, "data": "@data", "final_weights": final and Path(algo.bundle_root, final)}
        parser["train#handlers"] = [*handlers, own]
        if not parser.get("task_names"):
            logger.warning("Without task_names, a clinic's outputs follow its own labels, and may not fit the others'.")
    elif workflow is algo.eval_workflow and algo.train_workflow and "train" in parser and "evaluation" in parser:
        # It takes evaluate.json for an overlay, but that scores a stored model on the test photos. A round is to be
        # judged on the validation photos, as an epoch is.
        parser.set(copy.deepcopy(algo.train_workflow.parser.get()))
        parser.update(algo.eval_kwargs)
    parser.parse(reset=True)
