"""How many decisions the default precision changes, against float32.

    python benchmarks/decisions.py BUNDLE PHOTOS

For an int8 file, ``psscreen export`` measures the same.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch

from monai_psscreen.apps.export import logits_of, usable_photos
from monai_psscreen.engines import load_runtime
from monai_psscreen.metrics.agreement import agreement
from monai_psscreen.store import StoredModel
from monai_psscreen.utils.devices import tune_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    tune_for(torch.device("cpu"))
    model = StoredModel(options.bundle)
    network, photos = load_runtime(model), list(islice(usable_photos(model, options.photos), options.count))
    exact, fast = (logits_of(network, photos, precision=precision) for precision in ("float32", "auto"))
    print(agreement(model.decisions, model.tasks, exact, fast))


if __name__ == "__main__":
    main()
