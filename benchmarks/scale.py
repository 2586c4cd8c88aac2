"""How time and peak memory grow with ten times the photos. Needs Linux.

    python benchmarks/scale.py [check] [screen] [read]

Photos and model are small, so that what grows with their number is not hidden behind the work on each.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from monai_psscreen import store
from monai_psscreen.apps.init import bundle_template
from monai_psscreen.data.filing.folders import PhotoIndex
from monai_psscreen.data.labels.sidecars import Sidecars
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.data.tables.reading import read_table
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.tasks import DEFAULT_TASKS


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a Python command."""
    # A child starts with its parent's peak, so a small launcher stands between this process and the command.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) / 1024


def draw_photos(folder: Path, count: int, side: int) -> None:
    """Eyes under different lighting, which are alike but not duplicates."""
    random = np.random.default_rng(0)
    eyes = [cv2.resize(draw_fundus(draw_findings(random), Camera(), random)[0], (side, side)) for _ in range(100)]
    folder.mkdir()
    for index in range(count):
        light = cv2.resize(random.uniform(0.6, 1, (12, 12)), (side, side))[..., None]
        cv2.imwrite(str(folder / f"{index}.jpg"), (eyes[index % 100][..., ::-1] * light).astype(np.uint8))


def first_photos(folder: Path, count: int) -> Path:
    part = folder / str(count)
    part.mkdir()
    for index in range(count):
        os.link(folder / "all" / f"{index}.jpg", part / f"{index}.jpg")
    return part


def check(folder: Path) -> None:
    draw_photos(folder / "all", 100_000, 48)
    results = []
    for count in (10_000, 100_000):
        rows = "".join(f"{index},{index // 2},{index % 2}\n" for index in range(count))
        (folder / "labels.csv").write_text(f"image,patient,glaucoma\n{rows}")
        entry = {"name": "a", "images": first_photos(folder, count).name, "table": "labels.csv", "patient": "patient"}
        (folder / "datasets.yaml").write_text(str({"datasets": [entry | {"labels": {"glaucoma": "glaucoma"}}]}))
        results.append(
            measure("-m", "monai_psscreen.cli", "check", folder / "datasets.yaml", "--output", folder / "sheets")
        )
        print(f"check, {count} rows: {results[-1][0]:.1f} s, {results[-1][1]:.0f} MB", flush=True)
    print("ratios: time {:.1f}, memory {:.1f}".format(*np.divide(results[1], results[0])))


def screen(folder: Path) -> None:
    draw_photos(folder / "all", 20_000, 128)
    network = PSScreenNet(backbone="resnet18", stages=3, head_width=256, head_pool=1)
    store.StoredModel(folder).save(network, store.describe(network, DEFAULT_TASKS, image_size=(64, 64)))
    command = [
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        bundle_template() / "configs/inference.json",
        "--bundle_root",
        folder,
    ]
    start_up = measure(*command, "--dataset_dir", first_photos(folder, 50))[0]
    results = []
    for count in (2_000, 20_000):
        seconds, megabytes = measure(*command, "--dataset_dir", first_photos(folder, count))
        results.append(((count - 50) / (seconds - start_up), megabytes))
        report = (folder / "results/report.html").stat().st_size / 2**20
        print(f"screen, {count} photos: {results[-1][0]:.0f} a second, {megabytes:.0f} MB, report {report:.0f} MB")
    print("ratios: rate {:.2f}, memory {:.2f}".format(*np.divide(results[1], results[0])))


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """The least CPU seconds of three runs, and the peak megabytes of a fourth, because tracing slows it."""
    seconds = min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


def reading_costs(folder: Path, count: int) -> dict[str, tuple[float, float]]:
    """All photos have one name, so only their folders tell them apart."""
    names = [f"P{index // 2}/{('OD', 'OS')[index % 2]}/image.jpg" for index in range(count)]
    for name in names:
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
    table = folder / "labels.csv"
    table.write_text("image,patient,note\n" + "".join(f"{name},{name.partition('/')[0]},none\n" for name in names))
    return {
        "read a table": cost(lambda: read_table(table, ["image", "patient"])),
        "match its photos": cost(lambda: list(map(PhotoIndex.of_folder(folder).find, names))),
        "match their masks": cost(lambda: list(map(Sidecars(folder, names).find, names))),
    }


def read(folder: Path) -> None:
    few, many = (reading_costs(folder / str(count), count) for count in (1_000, 10_000))
    for step, (seconds, megabytes) in many.items():
        ratios = "time {:.1f}, memory {:.1f}".format(*np.divide(many[step], few[step]))
        print(f"{step}, 10000 rows: {seconds:.2f} CPU s, {megabytes:.0f} MB; ratios to 1000 rows: {ratios}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", default=["check", "screen", "read"], help="check, screen or read")
    for work in parser.parse_args().work:
        with tempfile.TemporaryDirectory() as name:
            {"check": check, "screen": screen, "read": read}[work](Path(name))
