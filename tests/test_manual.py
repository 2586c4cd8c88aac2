"""The manual's examples run and do what it says, and its links lead somewhere."""

import inspect
import json
import re
import shlex
import subprocess
import sys

import pytest

from monai_psscreen import Screener, networks
from monai_psscreen.cli import main
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import RandFundusAugmentd
from tests.helpers import CONFIGS, DOCS, GCNET, draw_discs, read_json, run, same_weights, weights, write_datasets

OVERRIDES = (DOCS / "overrides.md").read_text("utf-8")
# An overlay is for both bundles, unless its fence names one: ```json gcnet
OVERLAYS = re.findall(r"```json ?(\w*)\n(.*?)```", OVERRIDES, re.DOTALL)
FOLDERS = {"psscreen": CONFIGS, "gcnet": GCNET}


def example(language):
    return OVERRIDES.partition(f"```{language}\n")[2].partition("```")[0]


def targets(value):
    return {name.rpartition(".")[2] for name in re.findall(r'"_target_": "(.*?)"', json.dumps(value))}


@pytest.fixture(scope="module")
def plain(spots, tmp_path_factory):
    """For each bundle, the settings of a short run, and the folder of one without overrides."""
    folder = tmp_path_factory.mktemp("plain")
    psscreen = spots | {"steps_per_epoch": 2}
    gcnet = {key: value for key, value in psscreen.items() if key in read_json(GCNET / "train.json")}
    gcnet |= {"datasets": write_datasets(folder / "d.yaml", draw_discs(folder)), "width": 0.01, "output_stride": 16}
    for family, settings in (("psscreen", psscreen), ("gcnet", gcnet)):
        run(FOLDERS[family] / "train", bundle_root=folder / family, **settings)
    return {"psscreen": (psscreen, folder / "psscreen"), "gcnet": (gcnet, folder / "gcnet")}


@pytest.mark.parametrize(
    ("family", "text"),
    [(family, text) for only, text in OVERLAYS for family in FOLDERS if only in ("", family)],
    ids=lambda value: re.search(r"\w+", value)[0],
)
def test_an_overlay_changes_the_weights_and_is_recorded(family, text, plain, tmp_path):
    settings, without = plain[family]
    (tmp_path / "mine.json").write_text(text)
    run(FOLDERS[family] / "train", tmp_path / "mine", bundle_root=tmp_path, **settings)
    assert not same_weights(weights(tmp_path), weights(without))
    built = StoredModel(tmp_path).info.origin.built
    assert built != StoredModel(without).info.origin.built or "task_names" in text
    assert targets(json.loads(text)) <= targets(built)


@pytest.mark.slow
def test_the_real_command_takes_all_overlays_at_once(plain, tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    overlay = {key: value for only, text in OVERLAYS if only != "gcnet" for key, value in json.loads(text).items()}
    del overlay["optimizer"]  # the command's flag changes the built-in one
    (tmp_path / "configs/mine.json").write_text(json.dumps(overlay))
    flags = [str(part) for key, value in plain["psscreen"][0].items() for part in (f"--{key}", value)]
    _, *words = shlex.split(example("sh").replace("\\\n", ""))
    subprocess.run([sys.executable, *words, *flags], cwd=tmp_path, check=True)

    model, (folder,) = StoredModel(tmp_path), tmp_path.glob("runs/*")
    built, log = model.info.origin.built, (folder / "train.log").read_text()
    assert (list(model.tasks), model.info.network.arguments["backbone"]) == (["amd", "glaucoma"], "resnet10t")
    assert (built["optimizer_class"], built["max_epochs"], built["augmentation"]["degrees"]) == ("AdamW", 3, 180)
    assert targets(overlay) <= targets(built) & targets(read_json(folder / "wiring.json"))
    assert json.dumps(built) in log
    assert re.findall(r"Kept the model of epoch (\d)", log) == ["2", "3"]


def test_the_new_network_gives_its_column(plain, sites, tmp_path, monkeypatch):
    exec(example("python"), defined := {})
    monkeypatch.setattr(networks, "BrightnessNet", defined["BrightnessNet"], raising=False)
    monkeypatch.setattr(networks, "__dir__", lambda: [*networks.__all__, "BrightnessNet"])
    settings = plain["psscreen"][0] | {"network_def#_target_": "monai_psscreen.networks.BrightnessNet"}
    run("train", "methods/multiheads", bundle_root=tmp_path, **settings)
    assert Screener.from_bundle(tmp_path).predict(sites.photos)["brightness"].nunique() == 24


def test_the_augmentations_ranges_are_its_defaults():
    table, listed = OVERRIDES.partition("| Argument |")[2].partition("\n\n")[0], {}
    for row in table.splitlines()[2:]:
        names, values = (re.findall(r"`(.*?)`", cell) for cell in row.split("|")[1:3])
        listed |= zip(names, map(json.loads, values), strict=True)
    parameters = inspect.signature(RandFundusAugmentd).parameters
    assert listed == json.loads(
        json.dumps({name: each.default for name, each in parameters.items() if "key" not in name})
    )


def test_links_lead_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
