"""The parts of gpu.py, which runs each in an empty folder. A part's turn comes when its standard input ends."""

import logging
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import baseline
import numpy as np
import torch
from gpu import record
from ignite.engine import Events
from speed import drawn_original
from transformers import Dinov2Config, Dinov2Model

from monai_psscreen.store import StoredModel
from monai_psscreen.tasks import DEFAULT_TASKS
from monai_psscreen.utils.threads import cores
from tests.helpers import open_workflow, probabilities, screen, write_datasets
from tests.release.record import save_text_encoder

ON_GPU = torch.cuda.is_available()
CONFIGS = {"paper": ["train"], "robust": ["train", "robust"]}
# The most that a probability may differ from the CPU's in float32: outright, and as a share of the most that it
# differs between photos, because a model that has hardly trained gives all photos nearly the same.
TOLERANCES = {"float32": (0.005, 0.05), "auto": (0.03, 0.5)}
if ON_GPU:
    # The steps that warm up also use up what the loaders had fetched ahead.
    ORIGINALS, BATCH, WARM_STEPS, STEPS, COPIES, WORKERS = 16, 16, 24, 48, 96, min(cores(), 12)
    SIZES: dict[str, dict[str, Any]] = {"paper": {}, "robust": {}}
else:
    ORIGINALS, BATCH, WARM_STEPS, STEPS, COPIES, WORKERS = 2, 2, 1, 1, 2, 0
    SIZES = {
        "paper": {"backbone": "test_resnet", "stages": 2, "head_width": 16, "image_size": 64},
        "robust": {"stages": 1, "image_size": 112},
    }


class Job:
    """One recipe, with drawn photos of 3504 x 2336 in the current folder."""

    def __init__(self, recipe: str, output: Path, wait_for_turn: Callable[[], object]) -> None:
        self.recipe, self.wait_for_turn = recipe, wait_for_turn
        self.record = partial(record, output, recipe)
        Path("photos").mkdir()
        paths = [Path(f"photos/{index % 2}_{2 * index % 5}_{index}.jpg").resolve() for index in range(ORIGINALS)]
        with ThreadPoolExecutor(4) as pool:
            self.photos = list(pool.map(drawn_original, paths, range(ORIGINALS)))
        labels = {name: "grade" if task.graded else "flag" for name, task in DEFAULT_TASKS.items() if name != "normal"}
        entry = {"name": "drawn", "images": "photos", "from_name": "^(?P<flag>.)_(?P<grade>.)", "labels": labels}
        self._settings = SIZES[recipe] | {"pretrained": False, "batch_size": BATCH, "epochs": 1, "warmup_epochs": 0}
        self._settings["datasets"] = write_datasets(Path("datasets.yaml"), entry | {"split": "train"})
        self._settings["text_encoder"] = save_text_encoder(Path("text_encoder"))

    def trainer(self, folder: str, **settings: Any) -> Any:
        parser = open_workflow(*CONFIGS[self.recipe], bundle_root=folder, **self._settings | settings).parser
        # timm starts every residual branch at or near zero, which would hide the faults of all its layers.
        for name, weight in parser.get_parsed_content("network").backbone.named_parameters():
            if name.endswith(("bn3.weight", ".gamma")):
                torch.nn.init.constant_(weight, 0.15)
        return parser.get_parsed_content("train#trainer")

    def trained_bundle(self, steps: int) -> Path:
        self.trainer("bundle", steps_per_epoch=steps, compile=False).run()
        return Path("bundle")

    def copies(self, count: int) -> Path:
        """A folder of this many links to the photos."""
        folder = Path(f"copies-{count}")
        folder.mkdir()
        for index, path in enumerate(islice(cycle(self.photos), count)):
            (folder / f"{index}.jpg").symlink_to(path)
        return folder


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def rate_of(work: Callable[[], object], photos: int) -> float:
    start = now()
    work()
    return photos / (now() - start)


def compared(rate: float, plain: float) -> str:
    return f"{rate:.1f} photos/s, {rate / plain:.2f}x the plain version's {plain:.1f}"


def agreement(job: Job) -> bool:
    """Train briefly, and compare the model's scores with those that it gives on the CPU."""
    bundle = job.trained_bundle(STEPS)

    def scores(device: str, precision: str) -> np.ndarray:
        rows = screen(bundle, Path("photos"), Path(f"{device}-{precision}"), device=device, precision=precision)
        return np.array([probabilities(rows[path.name]) for path in job.photos])

    expected, agrees = scores("cpu", "float32"), True
    spread = np.ptp(expected, axis=0).max()
    for precision, (most, share) in TOLERANCES.items():
        allowed = min(most, share * spread)
        difference = np.abs(scores("auto", precision) - expected).max()
        result = f"Scores differ by up to {difference:.5f} (allowed: {allowed:.5f}; between photos: {spread:.3f})"
        job.record(f"Precision {precision}, against the CPU's float32", result)
        agrees &= bool(difference < allowed)
    return agrees


def stepping_rate(job: Job, trainer: Any) -> float:
    """The first two steps, which tune and compile, need not wait for the job's turn."""
    times = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2), lambda: job.wait_for_turn())
    marks = Events.ITERATION_COMPLETED(once=[2 + WARM_STEPS, 2 + WARM_STEPS + STEPS])
    trainer.add_event_handler(marks, lambda: times.append(now()))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=2 + WARM_STEPS + STEPS), lambda: trainer.terminate())
    trainer.run()
    rate = STEPS * BATCH / (times[1] - times[0])
    print(f"The recipe {job.recipe} stepped at {rate:.1f} photos/s.", flush=True)
    return rate


def plain_stepping_rate(job: Job) -> float:
    """Measured once for both parts that need it. The recommended recipe's is itself in float32, without any cache."""
    stored = Path("../plain_rate")
    if stored.exists():
        return float(stored.read_text())
    if job.recipe == "robust":
        off = {"cached_views": 0, "cache_dir": None, "precision": "float32", "compile": False}
        rate = stepping_rate(job, job.trainer("plain", steps_per_epoch=10**4, **off))
    else:
        torch.backends.cudnn.benchmark = False  # The package has turned it on.
        network = {name: value for name, value in SIZES["paper"].items() if name != "image_size"}
        size = SIZES["paper"].get("image_size", 512)
        steps = baseline.training_steps(job.photos, batch_size=BATCH, workers=WORKERS, size=size, **network)
        list(islice(steps, WARM_STEPS))
        rate = rate_of(lambda: list(islice(steps, STEPS)), STEPS * BATCH)
    stored.write_text(str(rate))
    return rate


def training(job: Job, compile: bool | str = False) -> bool:
    """Time the steps of training, and filling the cache of frozen features from camera originals."""
    trainer = job.trainer("bundle", steps_per_epoch=10**4, compile=compile)
    rate = stepping_rate(job, trainer)
    how = "not compiled" if trainer.loss_function is trainer.method else "compiled"
    job.record(f"Training steps, {how}", compared(rate, plain_stepping_rate(job)))
    dataset = trainer.data_loader.dataset
    if dataset.gives_features and not compile:
        # The cache takes a photo with another fingerprint for a new one.
        copies = max(COPIES // 6, 1)
        dataset.data = [
            item | {"fingerprint": f"{copy:04x}{item['fingerprint']}"}
            for item in dataset.data
            for copy in range(copies)
        ]
        job.record("Filling the cache, all views", f"{rate_of(dataset.fill_cache, copies * ORIGINALS):.1f} photos/s")
    return True


def screening(job: Job) -> bool:
    """Time screening a folder, after warming up. Only the package's time includes loading the model."""
    bundle = job.trained_bundle(1)
    few, many = job.copies(4 * BATCH if ON_GPU else 1), job.copies(COPIES * ORIGINALS)
    if job.recipe == "robust":
        # transformers takes a folder of the backbone's name for the hub's model. Random weights are as fast.
        blocks = StoredModel(bundle).info.network.arguments["stages"]
        small = Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14, num_hidden_layers=blocks)
        Dinov2Model(small).save_pretrained("facebook/dinov2-small")
    network, size = baseline.plain_network(bundle), StoredModel(bundle).image_size[0]

    def plainly(paths: list[Path]) -> None:
        torch.backends.cudnn.benchmark = False
        photos = baseline.Photos(paths, augment=False, size=size)
        baseline.screen(network, photos, Path("plain.txt"), batch_size=BATCH, workers=min(WORKERS, len(paths) // BATCH))

    plainly(job.photos)
    screen(bundle, few, Path("warm"))
    job.wait_for_turn()
    paths = sorted(many.iterdir())
    half = paths[: len(paths) // 2]  # It has no start to spread over more photos.
    plain = rate_of(partial(plainly, half), len(half))
    for name, report in {"without a report": False, "with the default report": True}.items():
        rate = rate_of(partial(screen, bundle, many, Path("results"), report=report), len(paths))
        job.record(f"Screening {len(paths)} originals, {name}", compared(rate, plain))
        shutil.rmtree("results")
    return True


PARTS = {"agreement": agreement, "training": training, "screening": screening}
PARTS["compiled"] = partial(training, compile="auto")


def main(part: str, recipe: str, output: str) -> int:
    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    wait_for_turn = sys.stdin.read  # It returns at once from the second time on.
    job = Job(recipe, Path(output), wait_for_turn)
    with suppress(FileExistsError):  # Only the first part to get here names the machine.
        Path("../../machine").touch(exist_ok=False)
        device = torch.cuda.get_device_name() if ON_GPU else "No GPU, so at a small size"
        record(Path(output), "both", "Machine", f"{device}; {cores()} cores; PyTorch {torch.__version__}")
    return int(not PARTS[part](job))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
