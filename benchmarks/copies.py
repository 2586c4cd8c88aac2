"""The search for copies: how its cost grows, and which copies of real photos it finds.

    python benchmarks/copies.py [--photos FOLDER ...] [--count 200] [--patients FOLDER]

Growth is measured on random sketches, since making a sketch costs the same however many photos there are. Times are
CPU seconds.
"""

import argparse
import io
import time
import tracemalloc
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from monai_psscreen.data import Record
from monai_psscreen.data.filing.folders import is_photo
from monai_psscreen.data.filing.sides import side_of_name
from monai_psscreen.data.labels.duplicates import alike, find_copies
from monai_psscreen.data.labels.sketches import SKETCH_BYTES, sketches_of
from monai_psscreen.transforms import prepare_photo
from monai_psscreen.transforms.readers.reading import read_photo

CHANGES = {
    "half size": lambda photo: photo.reduce(2),
    "96 px": lambda photo: ImageOps.contain(photo, (96, 96)),
    "squashed": lambda photo: photo.resize((224, 160)),
    "mirrored": ImageOps.mirror,
    "turned 90°": lambda photo: photo.transpose(Image.Transpose.ROTATE_90),
    "turned 40°": lambda photo: photo.rotate(40, Image.Resampling.BILINEAR, expand=True),
    "turned 15° within its frame": lambda photo: photo.rotate(15, Image.Resampling.BILINEAR),
    "darkened 30%": lambda photo: photo.point(lambda value: 0.7 * value),
    "5% cut off each edge": lambda photo: ImageOps.crop(photo, (photo.width // 20, photo.height // 20)),
}


def fellow_eyes(folder: Path) -> None:
    """Screening would ask for a retake if it took a patient's two eyes for copies. Names are as ``12_l1.jpg``."""
    patients = defaultdict(list)
    for path in filter(is_photo, sorted(folder.iterdir())):
        sketches = sketches_of(prepare_photo(path, size=448).pixels)
        patients[path.name.partition("_")[0]].append((side_of_name(path.name), sketches))
    pairs = [pair for photos in patients.values() for pair in combinations(photos, 2) if pair[0][0] != pair[1][0]]
    joined = sum(len(set(alike([first[1], second[1]], [None, None]))) == 1 for first, second in pairs)
    print(f"{joined} of {len(pairs)} pairs of a left and a right eye are taken for copies.")


def growth() -> None:
    """One photo in ten is a copy, with 12% of its bits changed."""
    random, seconds = np.random.default_rng(0), []
    for count in (10_000, 100_000):
        copies = count // 10
        sketches = random.integers(256, size=(count, 3, SKETCH_BYTES), dtype=np.uint8)
        sketches[-copies:] = sketches[:copies] ^ np.packbits(random.random((copies, 3, 8 * SKETCH_BYTES)) < 0.12, -1)
        records = [
            Record(dataset="a", name=str(index), path=Path(), labels={}, sketches=tuple(map(bytes, own)))
            for index, own in enumerate(sketches)
        ]
        start = time.process_time()
        groups = find_copies(records)
        seconds.append(time.process_time() - start)
        right = sum(
            [int(record.name) - int(group[0].name) for record in group] == [0, count - copies] for group in groups
        )
        tracemalloc.start()
        find_copies(records)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{count} photos: {seconds[-1]:.1f} s, {megabytes:.0f} MB, {right} of {copies} copies found, "
            f"{len(groups) - right} false groups"
        )
    print(f"Ten times the photos take {seconds[1] / seconds[0]:.1f} times as long.")


def saved_again(photo: Image.Image) -> np.ndarray:
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def recall(folders: list[Path], count: int) -> None:
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file() and is_photo(path))
    chosen = [paths[index] for index in np.random.default_rng(1).permutation(len(paths))[:count]]
    start = time.process_time()
    photos = [read_photo(path) for path in chosen]
    decoded = time.process_time()
    originals = list(map(sketches_of, photos))
    print(f"A sketch takes {(time.process_time() - decoded) / (decoded - start):.1f} times as long as decoding.")
    for name, change in CHANGES.items():
        both = originals + [sketches_of(saved_again(change(Image.fromarray(photo)))) for photo in photos]
        found, plain = (
            np.equal(*alike(both, people).reshape(2, -1)).mean() for people in (range(len(both)), [0] * len(both))
        )
        print(f"{name}: {found:.1%} found, {plain:.1%} as plain copies")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, nargs="+", metavar="FOLDER", help="real photos to make copies of")
    parser.add_argument("--count", type=int, default=200, help="how many of them")
    parser.add_argument("--patients", type=Path, metavar="FOLDER", help="real photos of both eyes of each patient")
    arguments = parser.parse_args()
    growth()
    if arguments.photos:
        recall(arguments.photos, arguments.count)
    if arguments.patients:
        fellow_eyes(arguments.patients)
