from collections import Counter

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_psscreen import InputError
from monai_psscreen.cli import main
from monai_psscreen.data import MaskedPhotoDataset, Record, read_datasets
from monai_psscreen.data.labels.annotations import keep_masks, refuse_bad_masks
from monai_psscreen.data.labels.sidecars import read_corners
from monai_psscreen.data.labels.splits import assign_splits
from monai_psscreen.structures import cup_to_disc_ratio, overlaps
from monai_psscreen.transforms import Region, prepare_photo
from monai_psscreen.transforms.masks import mask_on_original, parse_value, prepare_mask, read_mask, write_mask
from tests.helpers import draw_discs, put_photos, write_datasets

STRUCTURES = ["background", "rim", "cup"]
GREYS = {255: "background", 128: "rim", 0: "cup"}
CLASSES = np.array([[0, 0, 1, 2], [0, 1, 2, 2]], np.uint8)


@pytest.fixture
def discs(tmp_path):
    return draw_discs(tmp_path, count=6, masks=4) | {"split": "train"}


def read(folder, entry, **options):
    return read_datasets(write_datasets(folder / "datasets.yaml", entry), **options)


@pytest.mark.parametrize("form", ["L.png", "RGB.bmp", "RGBA.png", "P.png", "I;16.tif", "rotated.png", "nii.gz"])
def test_a_mask_reads_the_same_however_it_was_saved(form, tmp_path):
    greys, path = np.array([255, 128, 0], np.uint8)[CLASSES], tmp_path / f"mask.{form}"
    image, exif = Image.fromarray(greys), Image.Exif()
    if form == "nii.gz":
        nibabel.save(nibabel.Nifti1Image(greys.T.astype(np.float32), np.eye(4)), path)
    elif form == "rotated.png":
        exif[274] = 6
        image.rotate(90, expand=True).save(path, exif=exif)
    else:
        (image.quantize(3) if form == "P.png" else image.convert(form[:-4])).save(path)
    assert np.array_equal(read_mask(path, GREYS, STRUCTURES, size=(2, 4)), CLASSES)


def test_colours_and_palette_indices(tmp_path):
    colours = list(map(parse_value, ["0", "#ff0000", "#00FF00"]))
    write_mask(tmp_path / "colours.png", CLASSES, colours)
    assert Image.open(tmp_path / "colours.png").getpixel((2, 0)) == (255, 0, 0)
    indexed = Image.fromarray(CLASSES)
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    indexed.save(tmp_path / "indexed.png")
    for name, values in (("colours", colours), ("indexed", colours), ("indexed", [0, 1, 2])):
        meanings = dict(zip(values, STRUCTURES, strict=True))
        assert np.array_equal(read_mask(tmp_path / f"{name}.png", meanings, STRUCTURES, size=(2, 4)), CLASSES)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("L", (48, 40), 77), r"001\.png holds the undeclared value\(s\) 77"),
        (Image.new("L", (40, 48), 255), r"001\.png is 40 x 48, but its photo is 48 x 40"),
        (Image.new("RGBA", (48, 40)), r"001\.png: it has transparent pixels"),
    ],
)
def test_a_faulty_mask_is_named(discs, tmp_path, capsys, mask, message):
    mask.save(tmp_path / "masks/001.png")
    with pytest.raises(InputError, match=message):
        refuse_bad_masks(read(tmp_path, discs).records)
    assert main(["check", str(tmp_path / "datasets.yaml"), "--output", str(tmp_path / "sheets")]) == 1
    assert "001.png" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({0: "rim", 1: "cup"}, "name one value background"),
        ({"red": "cup", 0: "background"}, "'red' is not a grey level"),
        ({0: "background", 1: "=cup"}, "cannot name a structure"),
    ],
)
def test_faulty_values(discs, tmp_path, values, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, discs | {"masks": discs["masks"] | {"values": values}})


def test_masks_in_another_format_are_named(discs, tmp_path):
    (tmp_path / "masks/000.png").rename(tmp_path / "masks/000.xcf")
    (problem,) = (problem for problem in read(tmp_path, discs).problems if problem.kind == "bad_mask")
    assert "not supported: 000.xcf" in problem.message


def test_masks_match_by_stem_and_then_by_folder(tmp_path):
    put_photos(tmp_path, ["1/a.jpg", "0/a.jpg", "0/B.c.jpg", "masks/1/a.png", "masks/b.c.BMP", "masks/z.png"])
    entry = {"name": "a", "images": ".", "labels": {"amd": "folder"}, "masks": {"folder": "masks", "values": GREYS}}
    collection = read(tmp_path, entry)
    found = {record.name: record.mask and record.mask.path.name for record in collection.records}
    assert found == {"0/B.c.jpg": "b.c.BMP", "0/a.jpg": None, "1/a.jpg": "a.png"}
    assert "z.png" in next(problem.message for problem in collection.problems if problem.kind == "unmatched_mask")
    (tmp_path / "masks/1/a.png").rename(tmp_path / "masks/a.png")
    with pytest.raises(InputError, match=r"a\.png may belong to 0/a\.jpg, 1/a\.jpg"):
        read(tmp_path, entry)


def test_the_cache_follows_a_changed_mask_and_box(discs, tmp_path):
    def first(entry):
        items = read(tmp_path, entry).items("train", labelled=False, masks=True)
        dataset = MaskedPhotoDataset(items, structures=STRUCTURES, size=(32, 32), crop=False, cache_dir=tmp_path / "c")
        assert not dataset[5]["has_mask"] and (dataset[5]["mask"] == 255).all()
        return dataset[0]

    whole = first(discs)
    assert whole["mask"][0, 16, 16] == 2 and whole["mask"][0, 0, 0] == 0
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes/000.txt").write_text("0 0.5 0.5 0.25 0.3\n")
    boxed = first(discs | {"boxes": {"folder": "boxes"}})
    assert boxed["mask"].min() > 0 and boxed["image"].min() > whole["image"].min()
    Image.new("L", (48, 40), 255).save(tmp_path / "masks/000.png")
    assert not first(discs)["mask"].any()


def test_keeping_some_masks_spares_the_test_photos(discs, tmp_path):
    records = read(tmp_path, discs).records
    records[0].split = "test"
    keep_masks(records, 1, seed=0)
    assert Counter(record.split for record in records if record.mask) == {"test": 1, "train": 1}


def test_a_corner_may_have_a_decimal_comma_but_no_grouped_digits():
    assert read_corners(["1,25", "10", "1500", "900"]) == Region(1.25, 10, 1500, 900)
    with pytest.raises(InputError, match="'1,200' may have grouped digits"):
        read_corners(["1,200", "10", "1500", "900"])


def test_boxes_from_a_table_and_from_yolo_agree(discs, tmp_path):
    (tmp_path / "labels.csv").write_text("image;grade;x1;y1;x2;y2\n000;0;12;10,0;36;20\n001;1;;;;\n")
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes/000.txt").write_bytes(b"0 .1 .1 .1 .1 0.3\r\n1 .1 .1 .1 .1 0.99\r\n\r\n0 .5 .375 .5 .25 0.9\r\n")
    for boxes in ({"columns": ["x1", "y1", "x2", "y2"]}, {"folder": "boxes", "class": 0}):
        collection = read(tmp_path, discs | {"boxes": boxes})
        boxed, whole = collection.records
        assert prepare_photo(boxed.path, size=(20, 48), box=boxed.box).geometry.window == (12, 10, 24, 10)
        assert whole.box is None
        assert [problem.images for problem in collection.problems if problem.kind == "no_box"] == [("001.jpg",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 24 20 10 10", r"000\.txt, line 1: expected a class"),
        ("0 .5 .5 .2 .2\n0 .4 .4 .2 .2", "2 boxes without confidences"),
    ],
)
def test_a_faulty_box_is_named(discs, tmp_path, text, message):
    (tmp_path / "images/000.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path, discs | {"boxes": {"folder": "images"}})


@given(st.integers(0, 50), st.integers(0, 30), st.sampled_from([(64, 64), (48, 96), (96, 48)]))
def test_a_mask_comes_back_to_where_it_was(left, top, size):
    classes = np.zeros((90, 120), np.uint8)
    classes[top + 10 : top + 40, left + 10 : left + 50] = 1
    photo = prepare_photo(np.dstack([255 * classes] * 3), size=size, box=Region(left, top, left + 70, top + 60))
    prepared = prepare_mask(classes, photo.geometry, size)
    assert np.mean(prepared == (photo.pixels[..., 0] > 127)) > 0.99
    back = mask_on_original(np.stack([1.0 - prepared, prepared]), photo.geometry)
    assert overlaps(back, classes, ["background", "box"])["box"][0] > 0.95


def test_overlaps_and_the_ratio_by_hand():
    found = overlaps(np.array([[0, 1, 1, 1], [0, 1, 2, 2]]), CLASSES, STRUCTURES)
    assert found == {"rim": (4 / 6, 2 / 4), "cup": (4 / 5, 2 / 3), "disc": (10 / 11, 5 / 6)}
    classes = np.zeros((20, 9), np.uint8)
    classes[2:12, 1:8], classes[5:9, 3:6], classes[18, 4] = 1, 2, 2
    assert cup_to_disc_ratio(classes, STRUCTURES) == 0.4
    assert cup_to_disc_ratio(0 * classes, STRUCTURES) is None


@pytest.mark.parametrize(
    ("given", "shares", "expected"),
    [
        ([""] * 999, [642, 160, 197], [642, 160, 197]),
        (["train", "valid", "test"] * 400, [640, 160], [640, 160, 400]),
        (["train", "valid", "test"] * 4, [1, 1, 8], [4, 4, 4]),
    ],
)
def test_the_appendix_splits(given, shares, expected):
    records = [Record(dataset="a", name=f"{i}.jpg", path=None, labels={}, split=split) for i, split in enumerate(given)]
    assign_splits(records, [], shares)
    assert [sum(record.split == split for record in records) for split in ("train", "valid", "test")] == expected
