import os
import re

import pytest

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.utils.yaml_file import read_yaml
from tests.helpers import put_photos


def write(folder, **files):
    for name, text in files.items():
        (folder / name).mkdir(exist_ok=True)
        put_photos(folder / name / "photos", ["1/a.png", "0/b.png"])
        entry = f"datasets: [{{name: {name}, images: photos, labels: {{dme: folder}}}}]"
        (folder / name / "d.yaml").write_text(f"{entry}\n{text}")
    return folder / name / "d.yaml"


def test_included_files_keep_their_own_paths_and_count_once(tmp_path):
    top = "include: [../east/d.yaml, ../west/d.yaml]\ntasks: {dme: {title: Oedema}}"
    collection = read_datasets(
        write(tmp_path, east="tasks: {dme: {}, scar: {}}", west="include: ../east/d.yaml", top=top)
    )
    assert [record.path.resolve().parts[-4] for record in collection.records[::2]] == ["east", "west", "top"]
    assert (collection.tasks["dme"].title, "scar" in collection.tasks) == ("Oedema", True)
    (tmp_path / "only.yaml").write_text("include: top/d.yaml")
    assert read_datasets(tmp_path / "only.yaml").digest() == collection.digest()


@pytest.mark.parametrize(
    ("east", "message"),
    [
        ("include: ../top/d.yaml", "leads back to"),
        ("include: gone.yaml", r"gone\.yaml: No such file.*Correct include: in .*east"),
        ("tasks: {dme: {grades: 3}}", "define the task dme differently"),
        ("colour: red", r"east.d\.yaml: colour: is not a known key"),
    ],
)
def test_a_faulty_include_is_named(tmp_path, east, message):
    with pytest.raises(InputError, match=message):
        read_datasets(
            write(tmp_path, east=east, west="tasks: {dme: {}}", top="include: [../east/d.yaml, ../west/d.yaml]")
        )


MULTIPLYING = "\n".join(["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))])
CHAINED = "\n".join(["a0: &a0 x", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(100))])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a: " + "[" * 3000, "line 1: nested deeper", id="deep"),
        pytest.param(CHAINED, "nested deeper", id="deep by aliases"),
        pytest.param("a: &a [*a]", "nested deeper", id="within itself"),
        pytest.param(MULTIPLYING, "aliases repeat more", id="multiplying"),
        pytest.param("#" * 2**22, "limit of 2 MB", id="large"),
        pytest.param("a: 1\na: 2", "'a' is given twice", id="repeated key"),
    ],
)
def test_yaml_limits(tmp_path, text, message, as_text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml", as_text=as_text)


def test_yaml_is_typed_unless_text_is_asked_for(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &x [no, 010]\nb: *x")
    assert read_yaml(tmp_path / "a.yaml") == {"a": [False, 8], "b": [False, 8]}
    assert read_yaml(tmp_path / "a.yaml", as_text=True) == {"a": ["no", "010"], "b": ["no", "010"]}


@pytest.mark.parametrize("name", ["datasets.yaml", "labels.csv", "photos/a.png", "photos"])
@pytest.mark.parametrize("kind", ["pipe", "link"])
def test_pipes_and_links_to_themselves_are_named(read, tmp_path, name, kind):
    read("image,G\na,1\nb,0")
    (tmp_path / name).rename(tmp_path / "aside")
    os.mkfifo(tmp_path / name) if kind == "pipe" else (tmp_path / name).symlink_to(tmp_path / name)
    with pytest.raises(InputError, match=name.rpartition("/")[2]):
        read_datasets(tmp_path / "datasets.yaml")


@pytest.mark.parametrize("cell", ["NPDR", "none", "+", "it's"])
def test_a_pasted_hint_never_hides_a_finding(read, cell):
    table, entry = f"image,D\na,{cell}\nb,2", "labels: {diabetic_retinopathy: {column: D, %s}}"
    with pytest.raises(InputError) as refusal:
        read(table, entry % "")
    hint = re.search(r"values: \{.*?\}", str(refusal.value))[0]
    with pytest.raises(InputError, match="'MEANING' is not a grade"):
        read(table, entry % hint)
    assert read(table, entry % hint.replace("MEANING", "[1, 2]")).records[0].labels == {"diabetic_retinopathy": (1, 2)}


def test_exclude_takes_names_and_columns_together(read):
    entry = "labels: {glaucoma: G}, exclude: [{Q: bad}, b.png]"
    collection = read("image,G,Q\na,1,bad\nb,0,\nc,0,", entry, photos=["a.png", "b.png", "c.png"])
    assert [record.name for record in collection.records] == ["c.png"]


@pytest.mark.parametrize("cell", ["e.HEIC", "e", "x/e.heic", "e.jpg"])
def test_a_file_in_another_format_is_not_called_missing(read, tmp_path, cell):
    (tmp_path / "photos/x").mkdir(parents=True)
    (tmp_path / "photos/x/e.HEIC").write_text("?")
    (tmp_path / "photos/gone.txt").write_text("notes")
    problems = read(f"image,G\na,1\nb,0\n{cell},1\ngone,1", strict=False).problems
    assert [(problem.kind, problem.images) for problem in problems if problem.is_error] == [
        ("unreadable_image", (cell,)),
        ("missing_image", ("gone",)),
    ]
    assert "not supported" in problems[0].message and "row 4: x/e.HEIC" in problems[0].message
