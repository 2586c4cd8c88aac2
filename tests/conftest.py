import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import hf_hub_download
from hypothesis import settings

from monai_psscreen.apps.demo import SITES, draw_sites
from tests.helpers import TINY, draw_spots, evaluate, run, screen
from tests.release.record import save_text_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


# The tests run in two processes, which would fight over the cores. What they start inherits the limit.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Each full collection would search the millions of objects that MONAI imports.
gc.freeze()
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a slow fixture stay in one process."""
    for item in items:
        shared = [name for name in ("demo", "learnt") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow: pytest --slow runs it")
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared():
    if "PSSCREEN_SHARED" not in os.environ:
        pytest.skip("needs the real photos, which may not be passed on: set PSSCREEN_SHARED to their folder")
    return Path(os.environ["PSSCREEN_SHARED"]).resolve(strict=True)


@pytest.fixture(scope="session")
def hub():
    """For a test that needs pretrained weights."""
    try:
        hf_hub_download("facebook/dinov2-small", "model.safetensors")
    except OSError as error:
        pytest.skip(f"needs pretrained weights from the Hugging Face hub: {str(error).splitlines()[0]}")


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    return save_text_encoder(tmp_path_factory.mktemp("text_encoder"))


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """The demo's four sites, with 12 patients each."""
    folder = tmp_path_factory.mktemp("sites")
    draw_sites(folder, seed=1, sites={name: site._replace(patients=12) for name, site in SITES.items()})
    return SimpleNamespace(root=folder, datasets=folder / "datasets.yaml", photos=folder / "data/new_clinic/photos")


@pytest.fixture(scope="session")
def tiny(sites, text_encoder):
    """Settings for a training run of a second."""
    return TINY | {"datasets": sites.datasets, "text_encoder": text_encoder}


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny):
    """A bundle that tests only read."""
    root = tmp_path_factory.mktemp("trained")
    run("train", bundle_root=root, **tiny)
    return root


@pytest.fixture
def bundle(trained, tmp_path):
    """A bundle that a test may change."""
    return shutil.copytree(trained, tmp_path / "bundle", ignore=shutil.ignore_patterns("cache"))


@pytest.fixture(scope="session")
def spots(tmp_path_factory, tiny):
    """Settings under which any sound method learns the findings of draw_spots."""
    folder = tmp_path_factory.mktemp("spots")
    data = {"datasets": draw_spots(folder), "cache_dir": folder / "cache", "image_size": 32, "crop": False}
    recipe = {"steps_per_epoch": 20, "batch_size": 12, "learning_rate": 0.01, "keep": "last"}
    return tiny | data | recipe | {"backbone": "test_resnet", "stages": 1, "frozen_stages": 0}


@pytest.fixture(scope="session")
def learnt(tmp_path_factory, tiny):
    """The demo in small: a bundle that has learnt to see cataract, with its eval/ and results/. Tests only read it."""
    root = tmp_path_factory.mktemp("learnt")
    fewer = {name: site if site.unseen else site._replace(patients=20) for name, site in SITES.items()}
    draw_sites(root, seed=0, sites=fewer)
    recipe = {"backbone": "test_resnet", "stages": 1, "frozen_stages": 0, "learning_rate": 0.01, "keep": "last"}
    recipe |= {"datasets": root / "datasets.yaml", "steps_per_epoch": 25, "batch_size": 12}
    run("train", "quick", bundle_root=root, **tiny | recipe)
    evaluate(root, root / "eval", report=True)
    screen(root, root / "data/new_clinic/photos", root / "results", report=True, patient_from_name=r"(\d+)_")
    return SimpleNamespace(root=root)


@pytest.fixture(scope="session")
def demo(hub, tmp_path_factory):
    """The whole demo, run outside the checkout. Its model has learnt something."""
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run(
        [sys.executable, "-m", "monai_psscreen.cli", "demo"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return SimpleNamespace(root=folder / "psscreen_demo", output=done.stdout)
