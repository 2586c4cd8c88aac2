"""How many photos get a warning as they are, and how many with a fault added.

    python benchmarks/warnings_on_photos.py sites CLINICS/idrid CLINICS/hygd
    python benchmarks/warnings_on_photos.py faults CLINICS/idrid CLINICS/deepdrid --bundle STARTER

A folder holds ``images`` and label tables with an ``image`` column, or only photos. Rows whose ``good_quality`` is 0
are left out. ``faults`` takes eyes of ``diabetic_retinopathy`` grade 3 or 4 that have no warning of their own. With a
bundle, it keeps those that the model refers, and counts how many of them it clears once they have the fault.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from photo_faults import FAULTS

from monai_psscreen import Screener
from monai_psscreen.transforms import prepare_photo
from monai_psscreen.transforms.quality import cause_of, doubt

SOURCE_SIDE = 448


def good_photos(folder: Path) -> pd.DataFrame:
    tables = sorted(folder.glob("*.csv"))
    if not tables:
        return pd.DataFrame({"path": sorted(folder.iterdir())})
    table = pd.concat(map(pd.read_csv, tables)).groupby("image", as_index=False).first()
    if "good_quality" in table:
        table = table[table["good_quality"] != 0]
    return table.assign(path=[folder / "images" / name for name in table["image"]])


def causes(warnings: list[str]) -> str:
    counts = Counter(cause_of(warning) for warning in warnings if warning)
    return "; ".join(f"{count} {cause}" for cause, count in counts.most_common())


def measure_sites(folders: list[Path], *, size: int) -> None:
    print("| Site | Photos | Warned of | ms a photo | Causes |\n|---|---|---|---|---|")
    for folder in folders:
        warnings, seconds = [], []
        for path in good_photos(folder)["path"]:
            photo = prepare_photo(path, size=size)
            start = time.process_time()
            warnings.append(doubt(photo))
            seconds.append(time.process_time() - start)
        share, cost = np.mean([bool(warning) for warning in warnings]), 1000 * np.median(seconds)
        print(f"| {folder.name} | {len(warnings)} | {share:.1%} | {cost:.0f} | {causes(warnings)} |", flush=True)


def severe_eyes(folders: list[Path], *, count: int, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Equally many from each folder, as far as it has them."""
    eyes = []
    for folder in folders:
        table = good_photos(folder)
        paths = random.permutation(table.loc[table["diabetic_retinopathy"] >= 3, "path"])
        clear = [path for path in paths if not doubt(prepare_photo(path, size=size))]
        eyes += [prepare_photo(path, size=SOURCE_SIDE).pixels for path in clear[: count // len(folders)]]
    return eyes


def decisions(screener: Screener, photos: list[np.ndarray]) -> list[str]:
    return list(screener.predict(photos)["decision"]) if photos else []


def measure_faults(
    eyes: list[np.ndarray], screener: Screener | None, *, size: int, random: np.random.Generator
) -> None:
    print("| Fault | Eyes | Warned of | Cleared | Causes |\n|---|---|---|---|---|")
    for fault in FAULTS:
        photos = [fault(eye, random) for eye in eyes]
        warnings = [doubt(prepare_photo(photo, size=size)) for photo in photos]
        passed = [photo for photo, warning in zip(photos, warnings, strict=True) if not warning]
        cleared = decisions(screener, passed).count("no referral") if screener else ""
        share = 1 - len(passed) / len(eyes)
        print(f"| {fault.__name__} | {len(eyes)} | {share:.0%} | {cleared} | {causes(warnings)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["sites", "faults"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--size", type=int, default=448, help="the model's input size")
    parser.add_argument("--bundle", type=Path, help="a bundle with a model that grades diabetic retinopathy")
    parser.add_argument("--eyes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if arguments.measure == "sites":
        measure_sites(arguments.folders, size=arguments.size)
        return
    random = np.random.default_rng(arguments.seed)
    eyes = severe_eyes(arguments.folders, count=arguments.eyes, size=arguments.size, random=random)
    screener = Screener.from_bundle(arguments.bundle) if arguments.bundle else None
    if screener:
        eyes = [eye for eye, decision in zip(eyes, decisions(screener, eyes), strict=True) if decision == "refer"]
    measure_faults(eyes, screener, size=arguments.size, random=random)


if __name__ == "__main__":
    main()
