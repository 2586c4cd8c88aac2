"""``psscreen demo``: draw a few partly labelled sites, then train, evaluate and screen through the real configs."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

from monai_psscreen.apps.init import copy_bundle
from monai_psscreen.data.synthetic import GRADES, Camera, draw_findings, draw_fundus
from monai_psscreen.errors import InputError
from monai_psscreen.utils.files import atomic, write_text
from monai_psscreen.utils.spreadsheet import write_csv

_NOTICE = "# Drawn by psscreen demo. The photos are cartoons, and a model trained on them is for illustration only.\n"


class Site(NamedTuple):
    camera: Camera
    tasks: tuple[str, ...]
    patients: int
    unseen: bool = False


SITES = {
    "north": Site(Camera((200, 85, 40), (264, 288)), ("normal", "glaucoma", "cataract"), 80),
    "east": Site(Camera((165, 105, 55), (256, 256)), ("amd", "glaucoma"), 80),
    "south": Site(Camera((175, 75, 75), (288, 384)), ("diabetic_retinopathy", "amd", "normal"), 80),
    "new_clinic": Site(Camera((205, 115, 75), (320, 560)), ("normal", *GRADES), 70, unseen=True),
}


def draw_sites(folder: Path, *, seed: int, sites: dict[str, Site] = SITES) -> None:
    """Write ``datasets.yaml``, and for each site its photos, ``labels.csv`` and the positions of its lesions."""
    random = np.random.default_rng(seed)
    datasets = []
    for name, site in sites.items():
        labels, lesions = [], []
        for patient, eye in ((f"{number:03d}", eye) for number in range(site.patients) for eye in ("left", "right")):
            findings = draw_findings(random)
            photo, positions = draw_fundus(findings, site.camera, random)
            file = f"{patient}_{eye}.jpg"
            with atomic(folder / "data" / name / "photos" / file) as partial:
                Image.fromarray(photo).save(partial, "JPEG", quality=92)
            labels.append([file, patient, eye, *(findings[task] for task in site.tasks)])
            lesions += [[file, task, *(round(value) for value in lesion)] for task, lesion in positions.items()]
        write_csv(folder / "data" / name / "labels.csv", ["image", "patient", "eye", *site.tasks], labels)
        write_csv(folder / "data" / name / "lesions.csv", ["image", "task", "x", "y", "radius"], lesions)
        entry = {
            "name": name,
            "images": f"data/{name}/photos",
            "table": f"data/{name}/labels.csv",
            "patient": "patient",
        }
        placement = {"split": "test", "group": "unseen", "subgroups": "eye"} if site.unseen else {}
        datasets.append({**entry, "labels": {task: task for task in site.tasks}, **placement})
    write_text(folder / "datasets.yaml", _NOTICE + yaml.safe_dump({"datasets": datasets}, sort_keys=False))


def demo(folder: Path, *, seed: int, text_encoder: str | None, pretrained: str | None) -> None:
    marker = folder / "datasets.yaml"
    is_demo = marker.is_file() and marker.read_bytes().startswith(_NOTICE.strip().encode())
    if folder.exists() and not is_demo and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Give the demo a new folder.")
    print(f"Drawing photos for three partly labelled sites and an unseen one in {folder}.", flush=True)
    write_text(marker, _NOTICE)
    copy_bundle(folder)
    draw_sites(folder, seed=seed)

    training = ["--recipe", "quick", "--seed", str(seed), "--image-size", "96"]
    training += ["--epochs", "2", "--steps-per-epoch", "50", "--warmup-epochs", "1"]
    for flag, value in (("--text-encoder", text_encoder), ("--pretrained", pretrained)):
        if value is not None:
            training += [flag, str(Path(value).resolve()) if Path(value).exists() else value]
    print(f"\n$ cd {shlex.quote(str(folder))}")
    _psscreen(folder, "train", *training)
    _psscreen(folder, "evaluate")
    _psscreen(folder, "screen", "data/new_clinic/photos", "--patient-from-name", r"(\d+)_")

    unseen = json.loads((folder / "eval" / "metrics.json").read_bytes())["groups"]["unseen"]
    print(f"\nAt the unseen site: mAUC {unseen['mAUC']:.2f}, mF {unseen['mF']:.2f}, mQWK {unseen['mQWK']:.2f}.")
    print(f"Open {folder / 'results' / 'report.html'} and {folder / 'eval' / 'report.html'}.")
    print("This model has seen only drawings. It is for illustration, and says nothing about real eyes.")


def _psscreen(folder: Path, *words: str) -> None:
    print(f"\n$ psscreen {shlex.join(words)}", flush=True)
    if subprocess.run([sys.executable, "-m", "monai_psscreen.cli", *words], cwd=folder, check=False).returncode:
        raise InputError(f"The demo stopped at psscreen {words[0]}; the cause is above.")
