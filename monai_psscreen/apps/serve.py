"""``psscreen serve``: screen a clinic's photos as they arrive."""

import logging
import signal
import threading
from importlib.util import find_spec
from typing import Any

from monai_psscreen.errors import InputError
from monai_psscreen.service.options import Options


def serve(**given: Any) -> None:
    options = Options(**{name: value for name, value in given.items() if value is not None})
    if not all(map(find_spec, ("highdicom", "pynetdicom", "reportlab"))):
        raise InputError('The service needs its extra. In the source folder, run: pip install ".[service]"')
    from monai_psscreen.service.loop import run_service

    # Other modules and the DICOM libraries quote ids, names and paths, so only the service's own lines are logged.
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter("monai_psscreen.service"))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.getLogger("monai_psscreen.service").setLevel(logging.INFO)
    logging.captureWarnings(True)

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    run_service(options, stop)
