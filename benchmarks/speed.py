"""Photos per second against the plain baseline, on CUDA if there is one.

    python benchmarks/speed.py [default] [prepare] [robust] [cache] [screen] [train] [--photos CAMERA_ORIGINALS]

default races ``psscreen screen``, with its checks and its report, against a baseline that has neither. robust adds the
ONNX runtimes, without a report, and cache computes frozen features. These use the starter, or --bundle. screen and
train use the paper's network.

Each contender lives in its own process, so that none profits from another's allocator settings. They take turns. Every
round loads the model, but Python's imports are not timed.
"""

import argparse
import logging
import multiprocessing
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import baseline
import cv2
import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from PIL import Image

from monai_psscreen import InputError, cli, store
from monai_psscreen.apps.export import export
from monai_psscreen.apps.init import bundle_template
from monai_psscreen.apps.starter import assemble, backbone_file
from monai_psscreen.data import FrozenFeatureDataset
from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.engines.runtimes import ONNX_FILES
from monai_psscreen.networks import PSScreenNet
from monai_psscreen.tasks import DEFAULT_TASKS
from monai_psscreen.transforms import prepare_photo

ON_GPU = torch.cuda.is_available()
# The paper's batch of 16 needs more memory than many CPU machines have.
TRAINING_BATCH, STEPS, FOLDER_SIZE = (16, 50, 1000) if ON_GPU else (4, 1, 40)
WORKERS = min(os.cpu_count() or 1, 12) if ON_GPU else 0
WORK = "default", "prepare", "robust", "cache", "screen", "train"


@dataclass
class Turns:
    """A contender's end of the race. It calls ``finished`` after each round, which returns at its next turn."""

    pipe: Connection
    start: float = 0.0

    def wait(self) -> None:
        if not self.pipe.recv():
            raise SystemExit
        self.start = time.perf_counter()

    def finished(self, photos: int, waited: float | None = None) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.pipe.send((photos / seconds, None if waited is None else waited / seconds, peak / 1e9))
        self.wait()


def workflow(config: str, folder: Path, **settings: Any) -> ConfigWorkflow:
    file = str(bundle_template() / "configs" / config)
    flow = ConfigWorkflow(file, workflow_type=None, logging_file=False, bundle_root=str(folder), **settings)
    flow.initialize()
    return flow


def photos_in(folder: Path) -> list[Path]:
    return sorted((folder / "photos").iterdir())


def prepare_with(prepare: Callable[..., object], folder: Path, turns: Turns) -> None:
    cv2.setNumThreads(1)
    while True:
        for _ in range(20):
            prepare(folder / "largest.jpg", size=512)
        turns.finished(20)


def screen_plainly(load: Callable[[Path], Any], folder: Path, turns: Turns) -> None:
    photos = baseline.Photos(photos_in(folder), augment=False, size=store.StoredModel(folder).image_size[0])
    while True:
        baseline.screen(load(folder), photos, folder / "plain.txt", batch_size=64 if ON_GPU else 4, workers=WORKERS)
        turns.finished(len(photos_in(folder)))


def screen_with(flags: str, folder: Path, turns: Turns) -> None:
    while True:
        if cli.main(["screen", str(folder / "photos"), "--bundle", str(folder), *flags.split()]):
            raise SystemExit(1)
        turns.finished(len(photos_in(folder)))


def fill_cache(precision: str, folder: Path, turns: Turns) -> None:
    model = store.StoredModel(folder)
    items = [
        {"image": path, "fingerprint": f"{index:032x}", "index": index} for index, path in enumerate(photos_in(folder))
    ]
    while True:
        network = model.load_network()
        network.backbone.freeze("all")
        with tempfile.TemporaryDirectory() as cache:
            options = {"size": model.image_size, "cache_dir": cache, "device": baseline.DEVICE}
            FrozenFeatureDataset(items, network=network, precision=precision, **options).fill_cache()
        turns.finished(len(photos_in(folder)))


def train_plainly(folder: Path, turns: Turns) -> None:
    for step, _ in enumerate(baseline.training_steps(photos_in(folder), batch_size=TRAINING_BATCH, workers=WORKERS), 1):
        if step % STEPS == 0:
            turns.finished(STEPS * TRAINING_BATCH)


def train(text_encoder: str, folder: Path, turns: Turns) -> None:
    labels = {name: "grade" if task.graded else "flag" for name, task in DEFAULT_TASKS.items() if name != "normal"}
    entry = {
        "name": "photos",
        "images": "photos",
        "from_name": "(?P<flag>.)_(?P<grade>.)",
        "labels": labels,
        "split": "train",
    }
    (folder / "datasets.yaml").write_text(str({"datasets": [entry]}))
    settings = {
        "pretrained": False,
        "text_encoder": text_encoder,
        "batch_size": TRAINING_BATCH,
        "steps_per_epoch": 10**6,
    }
    trainer = workflow("train.json", folder, **settings).parser.get_parsed_content("train#trainer")
    waits: list[float] = []
    trainer.add_event_handler(Events.GET_BATCH_STARTED, lambda: waits.append(-time.perf_counter()))
    trainer.add_event_handler(Events.GET_BATCH_COMPLETED, lambda: waits.append(time.perf_counter()))

    @trainer.on(Events.ITERATION_COMPLETED(every=STEPS))
    def end_round() -> None:
        turns.finished(STEPS * TRAINING_BATCH, sum(waits))
        waits.clear()

    trainer.run()


def contend(work: Callable[[Path, Turns], None], folder: Path, pipe: Connection) -> None:
    log = os.open(folder / "contenders.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    logging.disable(logging.WARNING)
    # A spawned process would spawn its loaders' workers too, which each import PyTorch. A user's run does not.
    multiprocessing.set_start_method(None, force=True)
    turns = Turns(pipe)
    turns.wait()
    work(folder, turns)


def race(
    title: str, contenders: dict[str, Callable[[Path, Turns], None]], folder: Path, repeats: int, warm_up: int = 1
) -> None:
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    for name, work in contenders.items():
        pipes[name], their_end = context.Pipe()
        processes.append(context.Process(target=contend, args=(work, folder, their_end)))
        processes[-1].start()
        their_end.close()
    rounds = []
    try:
        for _ in range(warm_up + repeats):
            rounds.append({name: pipe.send(True) or pipe.recv() for name, pipe in pipes.items()})
            so_far = ", ".join(f"{name} {rate:.2f}" for name, (rate, *_) in rounds[-1].items())
            print(f"Round {len(rounds)}, in photos/s: {so_far}", file=sys.stderr, flush=True)
    except EOFError:
        print((folder / "contenders.log").read_text())
        raise
    finally:
        for process in processes:
            process.terminate()
            process.join()
    print(f"\n{title}")
    for name in contenders:
        rates, waits, peaks = zip(*(results[name] for results in rounds[warm_up:]), strict=True)
        ratios = [results[name][0] / results["baseline"][0] for results in rounds[warm_up:]]
        line = f"  {name:<36}{statistics.median(rates):8.2f} photos/s  {statistics.median(ratios):.2f}x"
        line += f" ({min(ratios):.2f} to {max(ratios):.2f}), {max(peaks):.2f} GB"
        print(line if waits[0] is None else f"{line}, {statistics.median(waits):.1%} waiting for input", flush=True)


def drawn_original(path: Path, seed: int) -> Path:
    random = np.random.default_rng(seed)
    eye = cv2.resize(draw_fundus(draw_findings(random), Camera(size=(256, 276)), random)[0], (3504, 3250))[457:-457]
    grain = random.normal(0, 4, eye.shape) * (eye > 8)
    Image.fromarray((eye + grain).clip(0, 255).astype(np.uint8)).save(path, quality=95)
    return path


def set_up(folder: Path, photos: Path | None, count: int) -> None:
    originals = (
        sorted(photos.iterdir()) if photos else [drawn_original(folder / f"{seed}.jpg", seed) for seed in range(8)]
    )
    jpegs = [path for path in originals if path.suffix.lower() in (".jpg", ".jpeg")]
    shutil.copyfile(max(jpegs, key=lambda path: np.prod(Image.open(path).size)), folder / "largest.jpg")
    (folder / "photos").mkdir()
    for index, path in enumerate(islice(cycle(originals), count)):
        (folder / "photos" / f"{index % 2}_{index % 5}_{index}{path.suffix}").symlink_to(path.resolve())


def store_robust_network(folder: Path, bundle: Path | None) -> None:
    if bundle:
        store.StoredModel(folder).replace_with(store.StoredModel(bundle))
    else:
        assemble(folder, backbone_file(None))


def store_papers_network(folder: Path) -> None:
    network = PSScreenNet()
    for name, weight in network.named_parameters():
        if name.endswith("bn3.weight"):  # timm starts these at zero, which would leave int8 nothing to do
            torch.nn.init.constant_(weight, 0.15)
    store.StoredModel(folder).save(network, store.describe(network, DEFAULT_TASKS, image_size=(512, 512)))


def screeners(*flags: str) -> dict[str, Callable[[Path, Turns], None]]:
    commands = {each or "psscreen screen": partial(screen_with, each) for each in flags}
    return {"baseline": partial(screen_plainly, baseline.plain_network)} | commands


def runtimes(folder: Path, typical: Path | None) -> dict[str, Callable[[Path, Turns], None]]:
    if ON_GPU:
        return screeners("--report false")
    for path in folder.glob("models/*.onnx"):
        path.unlink()
    try:
        export(bundle=folder, photos=typical)
    except InputError as error:
        print(error)
    written = [runtime for runtime, name in ONNX_FILES.items() if (folder / "models" / name).exists()]
    contenders = screeners(*(f"--report false --runtime {runtime}" for runtime in ("torch", *written)))
    return contenders | {"bare ONNX session": partial(screen_plainly, baseline.bare_session)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", default=WORK, help=", ".join(WORK))
    parser.add_argument("--photos", type=Path, help="default: drawn photos of 3504 x 2336")
    parser.add_argument("--bundle", type=Path, help="a model of the robust recipe; default: the starter")
    parser.add_argument("--typical", type=Path, help="the photos for psscreen export, without which there is no int8")
    parser.add_argument("--count", type=int, default=FOLDER_SIZE, help="photos to screen in a round")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--text-encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    print(
        torch.cuda.get_device_name()
        if ON_GPU
        else f"{torch.get_num_threads()} cores, {torch.backends.cpu.get_cpu_capability()}"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        set_up(folder, options.photos, options.count)
        shutil.copytree(bundle_template() / "configs", folder / "configs")
        store_robust = partial(store_robust_network, bundle=options.bundle)
        if "default" in options.work:
            store_robust(folder)
            contenders = screeners("", "--precision float32", "--report false")
            # A user's command gets no warm-up either.
            race(f"Screening {options.count} photos", contenders, folder, options.repeats, warm_up=0)
        if "prepare" in options.work:
            contenders = {
                "baseline": partial(prepare_with, baseline.prepare),
                "package": partial(prepare_with, prepare_photo),
            }
            race(
                f"Preparing a JPEG of {Image.open(folder / 'largest.jpg').size}",
                contenders,
                folder,
                3 * options.repeats,
            )
        for work, store_network in (("robust", store_robust), ("screen", store_papers_network)):
            if work in options.work:
                store_network(folder)
                title = f"{work}: screening {options.count} photos, with loading the model"
                race(title, runtimes(folder, options.typical), folder, options.repeats)
        if "cache" in options.work:
            store_robust(folder)
            contenders = screeners() | {precision: partial(fill_cache, precision) for precision in ("float32", "auto")}
            race(f"Caching the features of {options.count} photos", contenders, folder, options.repeats)
        if "train" in options.work:
            contenders = {"baseline": train_plainly, "package": partial(train, options.text_encoder)}
            # On a CPU a round is one step, and the heap takes a few to reach its size.
            rounds = (options.repeats, 1) if ON_GPU else (options.repeats + 2, 3)
            race(f"Training, in batches of {TRAINING_BATCH}", contenders, folder, *rounds)


if __name__ == "__main__":
    main()
