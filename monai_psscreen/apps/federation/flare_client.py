"""The script that NVIDIA FLARE runs at each clinic. Its argument holds those of :class:`Clinic`."""

import json
import sys
from urllib.parse import unquote

import nvflare.client as flare

from monai_psscreen.apps.federation.clinic import Clinic


def main() -> None:
    flare.init()
    clinic = Clinic(name=flare.get_site_name(), **json.loads(unquote(sys.argv[1])))
    while flare.is_running():
        task = flare.receive()
        shared = task.params or {}
        if task.current_round < task.total_rounds - 1:
            shared = clinic.train(shared)
        else:  # the last round only hands out the result
            clinic.keep(shared)
        flare.send(flare.FLModel(params=shared, meta={"NUM_STEPS_CURRENT_ROUND": clinic.photos}))  # the mean's weight


if __name__ == "__main__":
    main()
