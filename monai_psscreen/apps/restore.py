"""``psscreen restore``: list the models that a bundle has kept, or put one of them back."""

from pathlib import Path

from monai_psscreen.errors import InputError
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.results import sole_writer


def restore(model_id: str | None, *, bundle: Path) -> None:
    with sole_writer(bundle / "models"):
        current = StoredModel(bundle)
        if model_id is None:
            for model in current.earlier():
                print(f"{_summary(model)}; in {model.bundle_root}")
            print(f"{_summary(current)}; in use")
            return
        if _id(current) == model_id:
            print(f"Model {model_id} is in use already.")
            return
        wanted = next((model for model in reversed(current.earlier()) if _id(model) == model_id), None)
        if wanted is None:
            raise InputError(f"{bundle} has kept no model {model_id!r}. To list those that it has: psscreen restore")
        current.keep()
        current.replace_with(wanted)
    print(f"{current.weights_path.parent} holds model {model_id} again. The one that it replaced is kept too.")


def _id(model: StoredModel) -> str | None:
    """None for a damaged model, which must not keep a sound one from being put back."""
    try:
        return model.info.id
    except InputError:
        return None


def _summary(model: StoredModel) -> str:
    if _id(model) is None:
        return "missing or damaged"
    origin = model.info.origin
    summary = f"{model.info.id}  {'fine-tuned' if origin.finetuned_from else 'trained'}"
    if origin.datasets:
        summary += f" on {', '.join(origin.datasets)}"
    if model.info.as_trained and origin.calibration:
        summary += f", calibrated on {', '.join(origin.calibration.datasets) or 'expected rates'}"
    return summary
