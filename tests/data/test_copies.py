import io
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest
import yaml
from PIL import Image, ImageDraw, ImageOps

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.data.labels.duplicates import alike
from monai_psscreen.data.labels.sketches import sketches_of
from tests.helpers import CONFIGS, fundus, write_datasets


def framed(photo):
    """With a border, and a label in its corner."""
    photo = ImageOps.expand(photo, (60, 10, 20, 30))
    photo.paste((40, 200, 40), (0, 0, 40, 25))
    return photo


CHANGES = {
    "resized": lambda photo: photo.resize((photo.width // 2, photo.height // 2)),
    "squashed": lambda photo: photo.resize((224, 160)),
    "mirrored": ImageOps.mirror,
    "quarter": lambda photo: photo.transpose(Image.Transpose.ROTATE_90),
    "tilted": lambda photo: ImageOps.flip(photo).rotate(20, Image.Resampling.BILINEAR, expand=True),
    "framed": framed,
}


@pytest.fixture(scope="module")
def eyes():
    return [Image.fromarray(fundus(seed)) for seed in range(12)]


def dataset(folder, name, rows, **keys):
    """Each row is a file's name, its photo, its patient and its split."""
    lines = ["image,patient,part,amd"]
    for file, photo, patient, split in rows:
        (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
        photo.save(folder / name / file)
        lines.append(f"./{file},{patient},{split},1")
    (folder / f"{name}.csv").write_text("\n".join(lines), "utf-8")
    return {"name": name, "images": name, "table": f"{name}.csv", "patient": "patient", "labels": {"amd": "amd"}} | keys


def read(folder, *entries, **options):
    return read_datasets(write_datasets(folder / "d.yaml", *entries), **options)


def groups(photos):
    return alike([sketches_of(np.asarray(photo)) for photo in photos], range(len(photos))).tolist()


def test_the_default_split_keeps_copies_together_and_finds_no_others(eyes, tmp_path):
    originals = [(f"{index}.jpg", eye, index, "") for index, eye in enumerate(eyes)]
    copies = [
        (f"{index}_{kind}.jpg", change(eye), f"{kind}{index}", "")
        for index, eye in enumerate(eyes)
        for kind, change in CHANGES.items()
    ]
    collection = read(tmp_path, dataset(tmp_path, "a", originals), dataset(tmp_path, "b", copies))
    found = [{(re.match(r"\d+", r.name)[0], r.split) for r in group} for group in collection.copies]
    assert [len(group) for group in collection.copies] == [1 + len(CHANGES)] * len(eyes)
    assert all(len(each) == 1 for each in found) and len({record.split for record in collection.records}) > 1
    assert collection.left_out == {"a": {}, "b": {}}
    assert collection.without_sites(["a"]).records == []


def test_the_versions_of_the_fault_stay_together_by_their_content_alone(shared, tmp_path):
    sources = {}
    for index, path in enumerate(sorted((shared / "data/faults/mirrored-copies-leak/photos").glob("*.jpg"))):
        sources[f"{index}.jpg"] = path.name.partition("_")[0]
        shutil.copy(path, tmp_path / f"{index}.jpg")
    labels = {"amd": {"column": "folder", "values": {tmp_path.name: 1}}}
    collection = read(tmp_path, {"name": "a", "images": ".", "labels": labels})
    assert [len({(sources[r.name], r.split) for r in group}) for group in collection.copies] == [1] * 6
    assert sum(map(len, collection.copies)) == 18


@pytest.mark.parametrize("kind", ["resized", "mirrored", "quarter", "tilted"])
def test_a_split_that_parts_copies_of_a_test_photo_is_refused_with_a_list_that_mends_it(eyes, tmp_path, kind):
    rows = [("0.jpg", CHANGES[kind](eyes[0]), 0, "train"), ("old/0.jpg", eyes[1], 1, "train")]
    home = dataset(tmp_path, "home", [*rows, ("1 #é].jpg", eyes[0], 2, "valid")], split="part")
    away = dataset(tmp_path, "away", [("9.jpg", eyes[0], 9, "test")], split="part")
    with pytest.raises(InputError, match=r"home/0.jpg \(train\) = .* = away/9.jpg \(test\)") as refusal:
        read(tmp_path, home, away)
    mended = read(tmp_path, home | yaml.safe_load(str(refusal.value).partition("in home,")[2]), away)
    assert list(map(str, mended.records)) == ["home/old/0.jpg", "away/9.jpg"]


def test_a_copy_of_a_validation_photo_leaves_training_with_its_patient_and_is_named(eyes, tmp_path):
    rows = [("a.jpg", ImageOps.mirror(eyes[0]), 1, "train"), ("b.jpg", eyes[1], 1, "train")]
    rows += [("c.jpg", eyes[0], 2, "valid"), ("d.jpg", eyes[2], 3, "train")]
    entry = dataset(tmp_path, "home", rows, split="part")
    collection = read(tmp_path, entry)
    assert [record.name for record in collection.records] == ["c.jpg", "d.jpg"]
    assert collection.left_out == {"home": {"copy in another split": 2}}
    assert "leave out: home/a.jpg, home/b.jpg." in collection.problems[-1].message
    shutil.copy(tmp_path / "home/c.jpg", tmp_path / "home/a.jpg")
    with pytest.raises(InputError, match=r'exclude: \["a.jpg"\]'):
        read(tmp_path, entry)


def test_pictures_with_too_little_in_them_are_no_copies():
    def disc(shade, place):
        picture = Image.new("RGB", (200, 200))
        ImageDraw.Draw(picture).circle((100, 100), 95, (shade, 80, 40))
        ImageDraw.Draw(picture).circle(place, 12, (250, 220, 150))
        saved = io.BytesIO()
        picture.save(saved, "JPEG")
        return Image.open(saved)

    pictures = [disc(180, (50, 100)), disc(190, (150, 100)), disc(200, (100, 50))]
    pictures += [Image.new("RGB", (99, 99), colour) for colour in ("black", "white", "red", "red")]
    pictures += [Image.new("RGB", (64, 20_000), "red"), Image.new("RGB", (8, 8))]
    assert groups(pictures) == list(range(len(pictures)))


def test_sketches_are_kept_in_the_cache_and_an_edited_photo_is_noticed(eyes, tmp_path):
    entry = dataset(tmp_path, "a", [(f"{index}.jpg", eyes[index], index, "") for index in range(3)])
    first, second, third = read(tmp_path, entry, cache_dir=tmp_path / "cache").records
    (cache,) = (tmp_path / "cache").iterdir()
    planted = cache.read_text().replace(second.sketches[0].hex(), first.sketches[0].hex())
    cache.write_text(planted[:-100])
    collection = read(tmp_path, entry, cache_dir=cache.parent)
    assert len(collection.copies) == 1 and collection.records[2].sketches == third.sketches
    eyes[5].save(second.path)
    assert read(tmp_path, entry, cache_dir=cache.parent).copies == []


def test_sketches_still_match_those_that_models_keep():
    kept = bytes.fromhex(
        "064ad0a6bd7ee09ff26c6ae4f5de1eb9c714bd942f25516f83a43906c2a0ace2"
        "d068560864381d41b03b347ad0b2b57c085a887b86b67a5f820ebea6cb57de2d"
        "f4f95fcd2556f145e3b3f7a9418a482100a192cae715323bd6edebf3c4513319"
        "0fc6092a7197048900719fb6416ca743496368580e5730fc9c29476364698635"
    )
    photo = Image.open(CONFIGS.parents[1] / "tests/release/819291d/data/east/photos/000_left.jpg").resize((128, 128))
    turnable, _, upright = sketches_of(np.asarray(photo))
    assert (int.from_bytes(kept) ^ int.from_bytes(turnable + upright)).bit_count() < 30


def test_the_search_finds_what_comparing_all_pairs_would_even_in_a_crowd():
    random = np.random.default_rng(0)
    sources = np.concatenate([np.arange(2000) // 2, np.full(500, 1000)])
    bits = (random.random((1001, 512)) < 0.5)[sources] ^ (random.random((len(sources), 512)) < 0.08)
    found = defaultdict(set)
    for source, group in zip(
        sources, alike([[row.tobytes()] for row in np.packbits(bits, 1)], range(2500)), strict=True
    ):
        found[group].add(source)
    assert sorted(map(tuple, found.values())) == [(source,) for source in range(1001)]


@pytest.mark.slow
def test_real_copies_are_found_and_fellow_eyes_and_second_fields_are_not(shared):
    folder = shared / "data/clinics/deepdrid/images"
    photos = [
        Image.open(folder / f"{patient}_{eye}.jpg") for patient in range(1, 4) for eye in ("l1", "l2", "r1", "r2")
    ]
    copies = [change(photo) for photo in photos for change in CHANGES.values()]
    found = groups(photos + copies)
    assert len(set(found[: len(photos)])) == len(photos)
    assert found[len(photos) :] == np.repeat(found[: len(photos)], len(CHANGES)).tolist()
