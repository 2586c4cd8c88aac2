"""The script that NVIDIA FLARE runs at each clinic. Its argument holds those of :class:`Clinic`."""

import json
import logging
import sys
import traceback
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nvflare.client as flare

from monai_psscreen.apps.federation.clinic import LOG, PHOTOS, Clinic


def main() -> None:
    flare.init()
    arguments = json.loads(unquote(sys.argv[1]))
    log = Path(arguments["bundle"], LOG)
    divert_logs(log)
    try:
        take_part(arguments)
    except Exception:
        logging.getLogger("monai_psscreen").error("The clinic has stopped.\n%s", traceback.format_exc())
        # FLARE sends this error to its server, and the cause may name a patient's photo.
        raise RuntimeError(f"The clinic has stopped. The reason is in {log}, which stays at the clinic.") from None


def divert_logs(path: Path) -> None:
    """Leave only FLARE's own lines in its logs, which the server can receive. Any other line may name a photo."""
    path.parent.mkdir(exist_ok=True)
    own = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    own.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    own.addFilter(lambda record: not is_flares_own(record))
    for handler in logging.root.handlers:
        handler.addFilter(is_flares_own)
    logging.root.addHandler(own)


def is_flares_own(record: logging.LogRecord) -> bool:
    """FLARE also logs whatever is printed, and Python formats a logged traceback with ``print``."""
    return record.name.startswith("nvflare") and record.funcName != "log_print"


def take_part(arguments: dict[str, Any]) -> None:
    clinic = Clinic(name=flare.get_site_name(), **arguments)
    while flare.is_running():
        flare.send(answer(clinic, flare.receive()))


def answer(clinic: Clinic, task: flare.FLModel) -> flare.FLModel:
    """FLARE's privacy filters clip and drop what is in ``params``, so that holds differences and nothing else."""
    shared = {name: clinic.start[name] + moved for name, moved in (task.params or {}).items()}
    if task.current_round == task.total_rounds - 1:  # The last round only hands out the result.
        clinic.keep(shared | {f"{PHOTOS}the others": task.meta["photos"] - clinic.photos})
        return flare.FLModel(params={})
    before, after = clinic.start | shared, clinic.train(shared)
    facts = {"photos": clinic.photos, "traits": {name: values.tolist() for name, values in clinic.traits.items()}}
    return flare.FLModel(
        params={name: value - before[name] for name, value in after.items() if name in before},
        params_type=flare.ParamsType.DIFF,
        meta=facts | {"NUM_STEPS_CURRENT_ROUND": clinic.steps},  # The filters' limits are for one step.
    )


if __name__ == "__main__":
    main()
