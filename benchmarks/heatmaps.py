"""Whether heatmaps find what a score rests on: hiding their hottest part should lower it more than hiding any part.

    python benchmarks/heatmaps.py --bundle MODEL --datasets datasets.yaml --dataset NAME --task diabetic_retinopathy

It takes photos of the test split that are labelled referable. To hide a part is to replace it by the median of its
surroundings, which removes lesions and vessels and keeps the lighting. The random part is smooth blobs.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import torch

from monai_psscreen.data import read_datasets
from monai_psscreen.referral.decisions import log_odds
from monai_psscreen.reports.heatmaps import disease_outputs, task_maps
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms.dictionary import to_tensor
from monai_psscreen.transforms.preparation import prepare_photo

METHODS = get_args(InferenceSettings.model_fields["heatmap"].annotation)


def hide(pixels: np.ndarray, heat: np.ndarray, share: float) -> np.ndarray:
    """Hide the hottest ``share`` of the eye."""
    heat = cv2.resize(heat.astype(np.float32), pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    eye = np.flatnonzero(pixels.max(2) > 10)
    hidden = np.zeros(heat.shape, bool)
    hidden.flat[eye[np.argsort(-heat.flat[eye], kind="stable")[: round(share * len(eye))]]] = True
    return np.where(hidden[..., None], cv2.medianBlur(pixels, len(pixels) // 16 * 2 + 1), pixels)


def measure(model: StoredModel, name: str, photos: list[Path], share: float) -> None:
    network, task, random = model.load_network(), model.tasks[name], np.random.default_rng(0)

    @torch.no_grad()
    def score(pixels: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        outputs = network.forward_outputs(to_tensor(pixels)[None] / 255)
        probabilities = model.decisions.probabilities(task, outputs["logits"][:, model.tasks.outputs(name)].numpy())
        odds = log_odds(probabilities, model.decisions.referable_grade(task))[0]
        return odds, probabilities[0], outputs["attention"][0].numpy()

    falls, seconds = defaultdict(list), defaultdict(float)
    for photo in photos:
        pixels = prepare_photo(photo, size=model.image_size, crop=model.crop).pixels
        before, probabilities, attention = score(pixels)
        outputs = list(disease_outputs(model.tasks, {name: probabilities}).values())
        maps = {"random": random.random((16, 16))}
        for method in METHODS:
            start = time.process_time()
            maps[method] = task_maps(method, attention, pixels, outputs, network=lambda: network)[0]
            seconds[method] += time.process_time() - start
        for method, heat in maps.items():
            falls[method].append(before - score(hide(pixels, heat, share))[0])

    print(
        f"{name}, {len(photos)} photos, {share:.0%} of the eye hidden. The fall in log odds, with its standard error:"
    )
    for method, fall in falls.items():
        print(
            f"{method:>10}: {np.mean(fall):5.2f} ± {np.std(fall, ddof=1) / len(fall) ** 0.5:.2f}, more than random in "
            f"{np.greater(fall, falls['random']).sum()}, {seconds[method] / len(photos):.2f} CPU s a map"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--bundle", "--datasets", "--dataset", "--task"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--share", type=float, default=0.1)
    arguments = parser.parse_args()
    model = StoredModel(arguments.bundle)
    grade = model.decisions.referable_grade(model.tasks[arguments.task])
    referable = [
        record.path
        for record in read_datasets(arguments.datasets).split("test")
        if record.dataset == arguments.dataset and min(record.labels.get(arguments.task, [0])) >= grade
    ]
    measure(model, arguments.task, referable[: arguments.count], arguments.share)
