"""Running the real configs, and making small inputs."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from monai.bundle import ConfigWorkflow
from PIL import Image

from monai_psscreen import InputError
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus

CONFIGS = Path(__file__).parents[1] / "bundle" / "configs"
GCNET = CONFIGS.parent / "gcnet" / "configs"
TINY = {
    "backbone": "resnet18",
    "pretrained": "false",
    "image_size": 48,
    "stages": 2,
    "head_width": 32,
    "epochs": 2,
    "steps_per_epoch": 3,
    "warmup_epochs": 1,
    "batch_size": 6,
    "learning_rate": 1e-3,
    "device": "cpu",
}


def open_workflow(*configs, **settings):
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    files = [str(CONFIGS / f"{name}.json") for name in configs]
    workflow = ConfigWorkflow(files, workflow_type=None, logging_file=False, **settings)
    workflow.initialize()
    return workflow


def run(*configs, **settings):
    """Run bundle configs in this process. An error that is meant for the user is raised bare."""
    try:
        open_workflow(*configs, **settings).run()
    except RuntimeError as error:
        cause = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise (cause or error) from None


def command(config, *, launcher=(), overlays=(), **settings):
    """The command line for a config, as a user would type it."""
    files = [str(CONFIGS / f"{name}.json") for name in (config, *overlays)]
    flags = [str(part) for key, value in settings.items() for part in (f"--{key}", value)]
    return [sys.executable, *launcher, "-m", "monai.bundle", "run", "--config_file", str(files), *flags]


def evaluate(bundle, output, **settings):
    run("evaluate", **{"bundle_root": bundle, "output_dir": output, "report": False, "resamples": 100} | settings)
    return read_json(output / "metrics.json")


def screen(bundle, photos, output, **settings):
    run("inference", **{"bundle_root": bundle, "dataset_dir": photos, "output_dir": output, "report": False} | settings)
    return {row["image"]: row for row in read_csv(output / "predictions.csv")}


def probabilities(row):
    return np.array([float(value) for column, value in row.items() if "_probability" in column])


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_bytes())


def weights(bundle):
    return torch.load(bundle / "models" / "model.pt", weights_only=True)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def fundus(seed=0):
    random = np.random.default_rng(seed)
    return draw_fundus(draw_findings(random), Camera(), random)[0]


def put_photos(folder, names):
    """Small photos that all differ."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(list(str(folder / name).encode()))
        Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(folder / name)


def sites_text(sites):
    """The sites' datasets file with absolute paths, to change and save elsewhere."""
    return sites.datasets.read_text().replace("data/", f"{sites.root}/data/")


def draw_discs(folder, *, count=24, size=(40, 48), grades=2, masks=12, values=(255, 128, 0)):
    """Concentric ellipses, one for each structure. The innermost grows with the grade. Returns the dataset's entry."""
    random, rows = np.random.default_rng(0), ["image,grade,part"]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in size), indexing="ij")
        radius = np.hypot(down - random.uniform(-0.1, 0.1), across - random.uniform(-0.1, 0.1))
        edges = np.linspace(0.85, 0.2 + 0.4 * (index % grades) / (grades - 1), len(values) - 1)
        classes = (radius[..., None] < edges).sum(-1)
        photo = (60 + 180 * classes[..., None] / len(edges)) * [1, 0.7, 0.4] + random.uniform(0, 15, (*size, 3))
        Image.fromarray(photo.astype(np.uint8)).save(folder / f"images/{index:03d}.jpg")
        if index < masks:
            Image.fromarray(np.array(values, np.uint8)[classes]).save(folder / f"masks/{index:03d}.png")
        rows.append(f"{index:03d},{index % grades},{['train', 'valid', 'train', 'train', 'test'][index % 5]}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return {
        "name": "discs",
        "images": folder / "images",
        "table": folder / "labels.csv",
        "labels": {"glaucoma": "grade"},
        "masks": {"folder": folder / "masks", "values": dict(zip(values, ["background", "rim", "cup"], strict=False))},
    }


def write_datasets(path, *datasets, **top):
    path.write_text(yaml.safe_dump({"datasets": json.loads(json.dumps(datasets, default=str)), **top}))
    return path
