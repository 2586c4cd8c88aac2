import pytest

from monai_psscreen import InputError
from monai_psscreen.apps.init import bundle_template
from monai_psscreen.data import read_datasets
from monai_psscreen.data.labels.datasets_file import read_datasets_file

DR = "diabetic_retinopathy"


def labels(collection):
    return {record.name: record.labels for record in collection.records}


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0", "0,00E+00"), (" YES", "No "), ("True", "false"), ("positive", "Negative")]
)
def test_usual_spellings(read, yes, no):
    assert labels(read(f"image;G\na;{yes}\nb;{no}\nc;\n", photos=["a.png", "b.png", "c.png"])) == {
        "a.png": {"glaucoma": (1,)},
        "b.png": {"glaucoma": (0,)},
        "c.png": {},
    }


def test_values_override_and_extend(read):
    entry = "labels: {normal: {column: R, values: {0: yes, 1: no}}, "
    entry += f"{DR}: {{column: D, values: {{NPDR: [1, 2, 3], -1: unknown}}}}}}"
    assert labels(read("image,R,D\na,1.0,npdr\nb,0,-1\nc,1,4\n", entry, photos=["a.png", "b.png", "c.png"])) == {
        "a.png": {"normal": (0,), DR: (1, 2, 3)},
        "b.png": {"normal": (1,)},
        "c.png": {"normal": (0,), DR: (4,)},
    }


@pytest.mark.parametrize(
    ("table", "entry", "message"),
    [
        ("image,G\na,1\nb,-1", "labels: {glaucoma: G}", r"-1 means negative in .* values: .*labels\.csv, row 3"),
        ("image,G\na,1\nb,n/a", "labels: {glaucoma: G}", "G is 'n/a'.*row 3"),
        ("image,G\na,2", "labels: {glaucoma: G}", "G is '2'"),
        ("image,G\na,1\nb,0", f"labels: {{{DR}: G}}", "holds only 0 and 1"),
        ("image,G\na,yes\nb,2", f"labels: {{{DR}: G}}", "expected a grade from 0 to 4"),
        ("image,G\na,1\nc,0", "labels: {glaucoma: G}", "missing.*missing_images: skip.*row 3: 'c'"),
        ("image,G\na.jpg,1", "labels: {glaucoma: G}", r"is it a\.png\?"),
        ("image,G\na,1", "labels: {glaucoma: Glaucoma}", "no column 'Glaucoma'"),
        ("image,G\na,1", "labels: {glacoma: G}", "unknown task 'glacoma'. Did you mean glaucoma"),
        ("image,G\na,1", "lables: {glaucoma: G}", "lables: is not a known key"),
        ("image,G\na,1", "labels: {glaucoma: G, glaucoma: H}", "'glaucoma' is given twice"),
        ("image,G\na,1", "labels: {glaucoma: {column: G, values: {1: 3}}}", "'3' is not 1/0"),
        ("image,G\na,1\nA.png,0", "labels: {glaucoma: G}", r"contradictory labels.*glaucoma \(1 against 0\)"),
        ("image,G,N\na,1,1", "labels: {glaucoma: G, normal: N}", "labelled normal and also glaucoma"),
        (
            "image,G,P,S\na,1,p1,train\nb,0,P1,Val",
            "labels: {glaucoma: G}, patient: P, split: S",
            "p1 in train and valid",
        ),
        ("image,G,P\na,1,", "labels: {glaucoma: G}, patient: P", "patient column P is empty"),
        ("image,G,S\na,1,holdout", "labels: {glaucoma: G}, split: S", "S is 'holdout'"),
        ("image,G\na,\nb,", "labels: {glaucoma: G}", "no photo has a label"),
        ("L,R,G\na,b,1", "image: [L, R], labels: {glaucoma: G}", "one label column per photo column"),
        ('image,G,note\na,1,"\nb,0,"', "labels: {glaucoma: G}", "stray quote.*row 2"),
        ("image,note,G,\na,x,1,0,", "labels: {glaucoma: G}", "row 2: 5 cells under 4"),
        ("image,G,C\na,1,0\nImage,C,G\nb,1,0", "labels: {glaucoma: G}", "row 3: a second header"),
        ("image,G\na,#N/A", "labels: {glaucoma: {column: G, terms: glaucoma}}", "this is no diagnosis"),
        ("image,G,id\na,1,7", "from_name: '(?P<id>.)', patient: id, labels: {glaucoma: G}", "disagree on id"),
        (None, "labels: {glaucoma: G}", "nothing supplies the column"),
        (None, r"from_name: '(?P<G>\d)', labels: {glaucoma: G}", r"does not match.*a\.png"),
    ],
)
def test_nothing_is_guessed(read, table, entry, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        read(table, entry)


def test_names_as_people_write_them(read):
    photos = ["001.PNG", "sub/眼 1.2.jpg", "x/left.png", "y/left.png", "12.png", "e\u0301.png"]
    table = "image,G\n001,1\n眼 1.2,0\nx\\left.png,1\n./photos/Y/left,0\n12.0,1\n\u00e9.png,0\n"
    assert list(labels(read(table, photos=photos))) == photos
    with pytest.raises(InputError, match=r"'left' matches x/left\.png, y/left\.png"):
        read("image,G\nleft,1\n", photos=photos)
    with pytest.raises(InputError, match=r"is it 001\.PNG"):
        read("image,G\n1,1\n", photos=photos)


def test_labels_and_patients_from_folders_and_names(read, tmp_path):
    entry = r"from_name: '(?P<id>\d+)_(?P<grade>\d)', patient: id, labels: "
    entry += f"{{{DR}: grade, glaucoma: {{column: folder, values: {{sick: 1, well: 0}}}}}}"
    (tmp_path / "photos").mkdir()
    for litter in (".DS_Store", "._07_3.png", "Thumbs.db", "notes.txt"):
        (tmp_path / "photos" / litter).write_text("litter")
    collection = read(None, entry, photos=["Sick/07_3.png", "well/07_0.png"])
    assert labels(collection) == {
        "Sick/07_3.png": {DR: (3,), "glaucoma": (1,)},
        "well/07_0.png": {DR: (0,), "glaucoma": (0,)},
    }
    assert {record.patient for record in collection.records} == {"07"}


def test_both_eyes_in_a_row_with_whole_terms(read):
    entry = "image: [L, R], labels: {glaucoma: {column: [DL, DR], terms: glaucoma}, "
    entry += "normal: {column: [DL, DR], terms: [normal]}, "
    entry += f"{DR}: {{column: [DL, DR], terms: {{mild NPDR: 1, DR: [1, 2, 3, 4]}}}}}}"
    table = 'L,R,DL,DR\na,b,"Glaucoma\uff0cDR, mild npdr.","abnormal, no glaucoma"\nc,,normal,normal\n'
    collection = read(table, entry, photos=["a.png", "b.png", "c.png"])
    assert labels(collection) == {
        "a.png": {"glaucoma": (1,), "normal": (0,), DR: (1,)},
        "b.png": {},
        "c.png": {"glaucoma": (0,), "normal": (1,), DR: (0,)},
    }
    assert [record.patient for record in collection.records] == ["a", "a", "c"]
    assert any("'no glaucoma'" in problem.message for problem in collection.problems)


def test_rows_left_out_are_counted_and_unlisted_photos_named(read):
    table, photos = "image,G,Q\na,1,good\nb,?,Bad\ngone,0,good\n", ["a.png", "b.png", "extra.png"]
    collection = read(table, "labels: {glaucoma: G}, exclude: {Q: bad}, missing_images: skip", photos=photos)
    assert collection.left_out == {"clinic": {"excluded: Q is bad": 1, "missing photo": 1}}
    assert [problem.images for problem in collection.problems if problem.kind == "unlisted_image"] == [("extra.png",)]
    by_name = read(table, "labels: {glaucoma: G}, exclude: [b.png, gone, typo]", photos=photos)
    assert "clinic: exclude: matches nothing. See typo." in [problem.message for problem in by_name.problems]
    assert by_name.left_out == {"clinic": {"excluded by name": 2}}


def test_own_tasks_and_only_labelled_ones_get_outputs(read):
    top = "tasks:\n  dme: {descriptions: [macular oedema], grades: 3}\n  glaucoma: {descriptions: cupping}"
    tasks = read("image,G,E\na,1,2\nb,0,0", "labels: {dme: E, glaucoma: G}, split: train", top=top).trained_tasks()
    assert (list(tasks), tasks.num_outputs) == (["glaucoma", "dme"], 4)
    assert tasks["glaucoma"].descriptions == (("cupping",),)
    assert len(set(tasks["dme"].descriptions)) == 3
    assert (tasks["glaucoma"].absent_when_normal, tasks["dme"].absent_when_normal) == (True, False)


def test_the_shipped_datasets_files_are_valid():
    assert read_datasets_file(bundle_template() / "datasets.yaml")[0].datasets[0].name == "clinic_a"
    paper = read_datasets_file(bundle_template() / "paper_datasets.yaml")[0].datasets
    assert (len(paper), sum(dataset.quota or 0 for dataset in paper)) == (11, 16)


def test_a_missing_datasets_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read the datasets file .*none\.yaml"):
        read_datasets(tmp_path / "none.yaml")


def test_a_redefined_task_keeps_its_view(read):
    top = "tasks: {glaucoma: {title: Glaukom}, amd: {view: disc}, drusen: {quality: true}}"
    tasks = read("image,G\na,1", top=top).tasks
    assert [name for name, task in tasks.items() if task.view == "disc"] == ["glaucoma", "amd"]
    assert [name for name, task in tasks.items() if task.quality] == ["drusen"]


def test_boxes_around_the_disc_need_no_file(read):
    collection = read("image,G\na,1\nb,0", "labels: {glaucoma: G}, boxes: Disc")
    assert [record.box for record in collection.records] == ["disc", "disc"]
    with pytest.raises(InputError, match="should be 'disc', got 'cup'"):
        read("image,G\na,1", "labels: {glaucoma: G}, boxes: cup")


FINDINGS = "labels: {glaucoma: {column: F, terms: glaucoma}, cataract: {column: f, terms: [cataract, 白内障]}}"


def findings(read, cell, entry=FINDINGS):
    quoted = cell.replace('"', '""')
    collection = read(f'image,F\na,"{quoted}"\nb,glaucoma\n', entry)
    warned = any(problem.kind == "unmatched_term" for problem in collection.problems)
    return *(collection.records[0].labels.get(task, [None])[0] for task in ("glaucoma", "cataract")), warned


@pytest.mark.parametrize(
    "cell",
    [
        "['cataract', 'glaucoma']",
        "['cataract' 'glaucoma']",
        "('cataract', 'glaucoma')",
        "[Cataract, Glaucoma]",
        "{cataract,glaucoma}",
        'c("cataract", "glaucoma")',
        '{"choices": ["Cataract", "Glaucoma"]}',
        r'[{"taxonomy": [["\u767d\u5185\u969c"], ["Glaucoma"]]}]',
        "Cataract|Glaucoma",
    ],
)
def test_terms_in_lists_as_programs_write_them(read, cell):
    assert findings(read, cell) == (1, 1, False)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['cataract']", (0, 1, False)),
        ("Normal", (0, 0, False)),
        ("glaukoma", (None, None, True)),
        ("cataract, POAG", (None, 1, True)),
        ("cataract and glaucoma", (None, None, True)),
        ("(no) glaucoma (left)", (None, None, True)),
        ('{"glaucoma": false}', (None, None, True)),
        ('{"choices": []}', (None, None, False)),
    ],
)
def test_only_known_terms_make_a_negative(read, cell, expected):
    assert findings(read, cell) == expected


def test_other_terms(read):
    entry = f"{FINDINGS}, other_terms: [Drusen, 'scar, old']"
    assert findings(read, "cataract; drusen", entry) == (0, 1, False)
    assert findings(read, "Scar, old", entry) == (0, 0, False)
    with pytest.raises(InputError, match="other_terms: has no effect"):
        read("image,G\na,1", "labels: {glaucoma: G}, other_terms: drusen")


@pytest.mark.parametrize(
    ("cell", "photo", "pattern"),
    [
        ("Image{0}.jpg-Image{0}-1.jpg", "Image{0}.JPG", r"'^(.+?)\.\w+-': '\1'"),
        ("drishtiGS_{0}'", "drishtiGS_{0}.png", r"""'(.+)''': '\1'"""),
        ("#{0}", "RET{0}OD.jpg", r"'#(\d+)': 'RET\1OD'"),
        ("/data/upload/1/5e0c91a1-eye{0}.jpg", "eye{0}.jpg", r"'/[0-9a-f]{8}-([^/]+)$': '\1'"),
    ],
)
def test_names_with_extras(read, cell, photo, pattern):
    table, photos = f"image,G\n{cell.format(101)},1\n{cell.format(102)},0\n", [photo.format(101), photo.format(102)]
    with pytest.raises(InputError, match=rf"image_names: .*row 2: [^;]*is it {photos[0]}\?") as error:
        read(table, photos=photos)
    assert "skip" not in str(error.value)
    collection = read(table, f"labels: {{glaucoma: G}}, image_names: {{{pattern}}}", photos=photos)
    assert labels(collection) == {photos[0]: {"glaucoma": (1,)}, photos[1]: {"glaucoma": (0,)}}


def test_a_renaming_that_cannot_work_is_refused(read):
    with pytest.raises(InputError, match=r"\\2 cannot be filled in"):
        read("image,G\na,1", r"labels: {glaucoma: G}, image_names: {'(a)': '\2'}")
    with pytest.raises(InputError, match="Give a table"):
        read(None, "labels: {glaucoma: folder}, image_names: {a: b}")
