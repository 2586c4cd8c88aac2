"""The configs' settings and docs/settings.md are generated from the settings classes."""

import runpy

import pytest

from monai_psscreen.settings import TrainingSettings, setting
from tests.helpers import CONFIGS, DOCS, open_workflow, read_json

TOOL = runpy.run_path(str(DOCS.parent / "tools/generate_settings.py"))


def test_the_generated_files_are_current():
    assert list(TOOL["stale_files"]()) == [], "Run: python tools/generate_settings.py"


@pytest.mark.parametrize(("config", "kind"), TOOL["KINDS"].items(), ids=str)
def test_a_config_builds_its_classs_defaults(config, kind):
    built = open_workflow(DOCS.parent / config.with_suffix("")).parser.get_parsed_content("settings")
    assert (type(built), dict(built)) == (kind, dict(kind()))


def test_a_new_field_reaches_the_config_the_part_that_takes_it_and_the_manual(monkeypatch):
    class WithNewSetting(TrainingSettings):
        schedule_by_epoch: bool = setting(False, "Step the schedule once in each epoch.")

    train = (CONFIGS / "train.json").relative_to(DOCS.parent)
    monkeypatch.setitem(TOOL["KINDS"], train, WithNewSetting)
    stale = {path.name: text for path, text in TOOL["stale_files"]().items()}
    assert stale.keys() == {"train.json", "settings.md"}
    for value in ("false", '"@schedule_by_epoch"', '"$@settings.schedule_by_epoch"'):
        assert stale["train.json"].count(f'"schedule_by_epoch": {value}') == 1
    assert "| `schedule_by_epoch` | `false` |  |  | Step the schedule once in each epoch. |" in stale["settings.md"]


def test_the_recommended_recipe_is_the_same_with_and_without_quick_json():
    quick, robust = read_json(CONFIGS / "quick.json"), read_json(CONFIGS / "robust.json")
    assert quick | robust == robust
