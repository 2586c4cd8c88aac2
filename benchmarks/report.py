"""The size of a screening report of many photos, and how long it takes to write and to use. Needs Chromium.

    python benchmarks/report.py --photos FOLDER [--count 20000]

The folder's photos are repeated, two to a patient, and given random scores, so no network runs.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from monai_psscreen import store
from monai_psscreen.data import FolderDataset
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.reports.pictures import Pictures
from monai_psscreen.reports.screening_page import write_screening_page
from monai_psscreen.settings import InferenceSettings
from monai_psscreen.tasks import DEFAULT_TASKS
from monai_psscreen.workflows.predictions import Predictions
from monai_psscreen.workflows.screening import list_files, open_screening

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write(root: Path, photos: Path, count: int) -> Path:
    network, model = PSScreenNet(backbone="resnet18", stages=2, head_width=32), store.StoredModel(root)
    model.save(network, store.describe(network, DEFAULT_TASKS, image_size=(224, 224)))
    originals = [result for result, _ in FolderDataset(list_files(photos), folder=photos, model=model, thumbnails=True)]
    random, results = np.random.default_rng(0), []
    (root / "photos").mkdir()
    for index in range(count):
        original = originals[index % len(originals)]
        name = f"{index // 2}_{index % 2}{Path(original.name).suffix}"
        (root / "photos" / name).symlink_to(photos.resolve() / original.name)
        logits = random.normal(-3, 1.5, DEFAULT_TASKS.num_outputs)
        logits[DEFAULT_TASKS.outputs("diabetic_retinopathy").start] += 4
        results.append(replace(original, name=name, logits=logits, attention=random.random((len(logits), 7, 7))))
    job = open_screening(InferenceSettings(bundle_root=root, patient_from_name=r"(\d+)_", heatmap="attention"))
    job.journal.append(results)
    predictions = Predictions(list(job.journal.read().values()), job.model, job.decisions, roster=job.roster)
    start, path = time.process_time(), root / "report.html"
    write_screening_page(path, predictions, job.settings, Pictures(job, predictions).draw)
    print(f"{count} photos: {path.stat().st_size / 2**20:.0f} MB, written in {time.process_time() - start:.0f} CPU s")
    return path


def use(path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        system = browser.new_browser_cdp_session()

        def clocks() -> np.ndarray:
            processes = system.send("SystemInfo.getProcessInfo")["processInfo"]
            return np.array([time.perf_counter(), sum(process["cpuTime"] for process in processes)])

        steps = {
            "open": lambda page: page.goto(path.as_uri()),
            "search": lambda page: page.fill("[name=search]", "10"),
            "open a patient": lambda page: page.press("[name=search]", "Enter"),
        }
        seconds = {name: [] for name in steps}
        for _ in range(3):
            page = browser.new_page()
            for name, step in steps.items():
                start = clocks()
                step(page)
                page.evaluate(PAINTED)
                seconds[name].append(clocks() - start)
            assert page.inner_text(".sheet h2").startswith("Patient 10 ")
        for name, times in seconds.items():
            print("{}: {:.2f} s, and {:.2f} CPU s in all of the browser's processes".format(name, *np.median(times, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--count", type=int, default=20_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        use(write(Path(folder), arguments.photos, arguments.count))
