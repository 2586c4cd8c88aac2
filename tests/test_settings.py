"""Each config, its settings class and the manual's tables have the same settings and defaults.

A new setting needs a field, a top-level key, a line in the config's ``settings`` and a row in one of these tables.
"""

import json
import re

import pytest

from monai_psscreen.settings import EvaluationSettings, GCNetSettings, InferenceSettings, TrainingSettings
from tests.helpers import CONFIGS, DOCS, GCNET, open_workflow, read_json

COMMON = "training.md#Both bundles"
# Each config's class, and the sections that list its settings. A later section overrules an earlier one.
CASES = {
    CONFIGS / "train.json": (TrainingSettings, [COMMON, "training.md#PSScreen only"]),
    GCNET / "train.json": (GCNetSettings, [COMMON, "gcnet.md#Settings"]),
    **{folder / "evaluate.json": (EvaluationSettings, ["evaluation.md#Settings"]) for folder in (CONFIGS, GCNET)},
    **{folder / "inference.json": (InferenceSettings, ["screening.md#Settings"]) for folder in (CONFIGS, GCNET)},
}
# MONAI requires this key of every config. Training and evaluation only derive `datasets` from it.
OF_MONAI = {"dataset_dir"}

each_config = pytest.mark.parametrize("config", CASES, ids=lambda path: path.relative_to(CONFIGS.parents[1]).as_posix())


def spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def rows(section):
    """The rows of a section's tables whose first column is Setting, each as a mapping from heading to cell."""
    page, title = section.split("#")
    (body,) = re.findall(rf"^#+ {title}\n(.*?)(?=^#|\Z)", (DOCS / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for table in re.findall(r"^\| Setting \|.*\n(?:\|.*\n)+", body, re.MULTILINE):
        head, _, *lines = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines())
        yield from (dict(zip(head, cells, strict=True)) for cells in lines)


def documented(sections, column):
    """A cell holds a value in backticks for each setting of its row, or none. Its other words are free."""
    found = {}
    for row in (row for section in sections for row in rows(section)):
        names, values = spans(row["Setting"]), spans(row.get(column, ""))
        assert len(values) in (0, len(names)), f"Expected one value for each of {names} under {column}"
        found |= {
            name: json.loads(value) if value[0] in "[{" else value for name, value in zip(names, values, strict=False)
        }
    return found


def fields(kind):
    return kind.model_fields.keys() - OF_MONAI


@each_config
def test_a_config_hands_every_setting_to_its_class_with_the_classs_default(config):
    content, (kind, _) = read_json(config), CASES[config]
    flags = list(content)[: list(content).index("settings")]
    assert set(flags) - {"imports", *OF_MONAI} == fields(kind)
    handed = {key: value for key, value in content["settings"].items() if not key.startswith("_")}
    assert handed == {name: f"@{name}" for name in kind.model_fields}
    built = open_workflow(config.with_suffix("")).parser.get_parsed_content("settings")
    assert (type(built), dict(built)) == (kind, dict(kind()))


@each_config
def test_the_manual_gives_every_setting_and_its_default(config):
    kind, sections = CASES[config]
    defaults = documented(sections, "Default")
    assert defaults.keys() - OF_MONAI == fields(kind)
    assert dict(kind(**{name: defaults[name] for name in kind.model_fields})) == dict(kind())


@pytest.mark.parametrize("config", [CONFIGS / "train.json", GCNET / "train.json"], ids=["psscreen", "gcnet"])
def test_a_column_named_after_an_overlay_gives_its_settings(config):
    kind, sections = CASES[config]
    own = [section for section in sections if config.parent == CONFIGS or section != COMMON]
    columns = {heading for section in own for row in rows(section) for heading in row if heading.endswith(".json`")}
    assert "`quick.json`" in columns
    for column in columns:
        overlay = read_json(config.parent / column.strip("`"))
        given, listed = {name: overlay[name] for name in overlay.keys() & fields(kind)}, documented(own, column)
        assert listed.keys() == given.keys(), column
        assert dict(kind(**listed)) == dict(kind(**given)), column
