"""The manual's examples run and do what it says, and its links lead somewhere."""

import inspect
import json
import re
import shlex
import sys

import pytest

from monai_psscreen import Screener, cli
from monai_psscreen.settings import EvaluationSettings, GCNetSettings, InferenceSettings, TrainingSettings
from monai_psscreen.store import StoredModel
from monai_psscreen.transforms import RandFundusAugmentd
from tests.helpers import CONFIGS, DOCS, GCNET, draw_discs, read_json, run, same_weights, weights, write_datasets

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("bundle/**/README.md"))]
OVERRIDES = (DOCS / "overrides.md").read_text("utf-8")
# An overlay is for both bundles, unless its fence names one: ```json gcnet
OVERLAYS = re.findall(r"```json ?(\w*)\n(.*?)```", OVERRIDES.partition("## Adding")[0], re.DOTALL)
FOLDERS = {"psscreen": CONFIGS, "gcnet": GCNET}


def section(page, heading):
    return (DOCS / page).read_text("utf-8").split(f"## {heading}\n")[1].partition("\n## ")[0]


def example(text, language):
    return text.split(f"```{language}\n")[1].partition("```")[0]


def commands(text):
    """The arguments of each psscreen command in the text's shell examples, without optional parts and comments."""
    lines = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    found = re.findall(r"^psscreen (.*)", re.sub(r" \[--.*?\]| # .*| && .*", "", lines), re.MULTILINE)
    return [shlex.split(line) for line in found]


def flags(values):
    return [str(part) for key, value in values.items() for part in (f"--{key}", value)]


def targets(value):
    return {name.rpartition(".")[2] for name in re.findall(r'"_target_": "(.*?)"', json.dumps(value))}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """A new bundle as the current folder."""
    assert cli.main(["init", str(tmp_path)]) == 0
    (tmp_path / "scripts").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_importer_cache", {})  # It remembers which folder "." was.
    monkeypatch.delitem(sys.modules, "scripts", raising=False)  # Every bundle's package has this name.
    return tmp_path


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


def test_the_command_takes_all_overlays_at_once(plain, fresh):
    overlay = {key: value for only, text in OVERLAYS if only != "gcnet" for key, value in json.loads(text).items()}
    del overlay["optimizer"]  # The command's flag changes the built-in one.
    (fresh / "mine.json").write_text(json.dumps(overlay))
    assert cli.main(commands(OVERRIDES)[0] + flags(plain["psscreen"][0])) == 0

    model, (folder,) = StoredModel(fresh), fresh.glob("runs/*")
    built, log = model.info.origin.built, (folder / "train.log").read_text()
    assert (list(model.tasks), model.info.network.arguments["backbone"]) == (["amd", "glaucoma"], "resnet10t")
    assert (built["optimizer_class"], built["max_epochs"], built["augmentation"]["degrees"]) == ("AdamW", 3, 180)
    assert targets(overlay) <= targets(built) & targets(read_json(folder / "wiring.json"))
    assert json.dumps(built) in log
    assert re.findall(r"Kept the model of epoch (\d)", log) == ["2", "3"]


def test_the_new_network_gives_its_column(plain, sites, fresh):
    text = section("overrides.md", "Adding a network")
    (fresh / "scripts/brightness.py").write_text(example(text, "python"))
    assert cli.main(commands(text)[0] + flags(plain["psscreen"][0])) == 0
    assert Screener.from_bundle(fresh).predict(sites.photos)["brightness"].nunique() == 24


def test_the_new_method_trains(plain, fresh):
    text = section("overrides.md", "Adding a method")
    (fresh / "scripts/focal.py").write_text(example(text, "python"))
    (fresh / "mine.json").write_text(example(text, "json"))
    assert cli.main(["train", "--recipe", "mine.json", *flags(plain["psscreen"][0])]) == 0
    assert StoredModel(fresh).info.origin.method == "Focal"


def test_the_new_view_scores_its_task(plain, sites, fresh):
    text = section("contributing.md", "Adding a view")
    (fresh / "scripts/macula.py").write_text(example(text, "python"))
    (fresh / "macula.json").write_text(example(text, "json"))
    small = plain["psscreen"][0] | {"frozen_stages": "all", "cached_views": 2, "network_def#cup_ratio": False}
    assert cli.main(commands(text)[0] + flags(small)) == 0
    model = StoredModel(fresh)
    assert [view.name for view in model.load_network().views()] == ["whole", "disc", "macula"]
    assert model.info.network.arguments["macula_outputs"] == model.tasks.outputs_of(["amd"])
    assert Screener.from_bundle(fresh).predict(min(sites.photos.iterdir()))["macula_confidence"].tolist() == [1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_commands_have_only_flags_and_recipes_that_exist(page):
    kinds = {
        "train": [TrainingSettings, GCNetSettings],
        "evaluate": [EvaluationSettings],
        "screen": [InferenceSettings],
    }
    recipes = {"paper"} | {path.stem for folder in FOLDERS.values() for path in folder.rglob("*.json")}
    for words in commands(page.read_text("utf-8")):
        options, others = cli._parser().parse_known_args(words)
        named = {word[2:].replace("-", "_") for word in others if word.startswith("--") and "#" not in word}
        assert named <= {name for kind in kinds.get(options.command, ()) for name in kind.model_fields}, words
        assert all(name in recipes or name.endswith(".json") for name in getattr(options, "recipe", ())), words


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
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
