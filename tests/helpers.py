"""Running the real configs, and making small inputs."""

import csv
import json
import signal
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
DOCS = CONFIGS.parents[1] / "docs"
TINY = {
    "backbone": "test_resnet",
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
DINOV2 = {"backbone": "facebook/dinov2-small", "pretrained": True, "image_size": 56, "stages": 2}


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


def train_until_killed(name, **settings):
    """For a child process, which dies without warning when a file is about to take this name for the second time."""
    saves = []

    def watch(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(name):
            saves.append(event)
            if len(saves) == 2:
                signal.raise_signal(signal.SIGKILL)

    sys.addaudithook(watch)
    run("train", **settings)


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
    with path.open(newline="", encoding="utf-8-sig") as file:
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


def draw_spots(folder, *, count=48, side=32):
    """Two findings that a tiny network learns in seconds. Each site labels one, and the test site both."""
    random, datasets = np.random.default_rng(0), []
    colours = {"amd": (250, 235, 60), "glaucoma": (40, 40, 220)}
    for name, tasks in (("a", ["amd"]), ("b", ["glaucoma"]), ("new", list(colours))):
        (folder / name).mkdir(parents=True)
        rows = ["image,amd,glaucoma,part"]
        for index in range(count):
            photo = np.array([170, 80, 45]) * random.uniform(0.8, 1.2, 3) + random.normal(0, 6, (side, side, 3))
            findings = index % 2, index // 2 % 2
            for found, colour, left in zip(findings, colours.values(), random.permutation([6, 17]), strict=True):
                top = random.integers(6, side - 15)
                photo[top : top + 9 * found, left : left + 9] = colour
            Image.fromarray(photo.astype(np.uint8)).save(folder / name / f"{index}.png")
            part = "test" if name == "new" else "valid" if index < 12 else "train"
            rows.append(f"{index},{findings[0]},{findings[1]},{part}")
        (folder / f"{name}.csv").write_text("\n".join(rows))
        entry = {"name": name, "images": folder / name, "table": folder / f"{name}.csv", "split": "part"}
        datasets.append(entry | {"labels": {task: task for task in tasks}})
    return write_datasets(folder / "datasets.yaml", *datasets)


def least_auc(bundle, datasets):
    """Of the two findings of draw_spots. One may come out well by luck, but hardly both."""
    figures = evaluate(bundle, bundle / "eval", datasets=datasets)["datasets"]["new"]
    return min(figures[task]["AUC"] for task in ("amd", "glaucoma"))


def write_datasets(path, *datasets, **top):
    path.write_text(yaml.safe_dump({"datasets": json.loads(json.dumps(datasets, default=str)), **top}))
    return path
