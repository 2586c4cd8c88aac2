"""Input past a limit is refused before its cost. benchmarks/scale.py measures the cost below the limits."""

import io
import tracemalloc
import zlib
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psscreen import InputError
from monai_psscreen.data import read_datasets
from monai_psscreen.data.filing import folders
from monai_psscreen.data.filing.folders import PhotoIndex, walk
from monai_psscreen.data.labels.sidecars import Sidecars
from monai_psscreen.data.tables.reading import MAX_LINE_LENGTH, MAX_LINES, read_table
from monai_psscreen.transforms.readers import dicom
from monai_psscreen.transforms.readers.reading import read_photo


@contextmanager
def within_megabytes(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("side", "message"), [(30_000, "200 megapixels"), (10, "unpacks to over the limit")])
def test_a_deflated_dicom_is_refused_before_it_is_unpacked(side, message, tmp_path):
    header = pydicom.Dataset()
    header.update({"PatientID": "P1", "Rows": side, "Columns": side, "BitsAllocated": 8})
    meta = pydicom.dataset.FileMetaDataset()
    meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    start, content = io.BytesIO(), io.BytesIO()
    pydicom.filewriter.write_file_meta_info(pydicom.filebase.DicomFileLike(start), meta, enforce_standard=False)
    pydicom.dcmwrite(content, header, implicit_vr=False)
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    pixel_tag = b"\xe0\x7f\x10\0OB\0\0" + (500 * 2**20).to_bytes(4, "little")
    body = packer.compress(content.getvalue() + pixel_tag) + packer.flush(zlib.Z_FULL_FLUSH)
    body += 500 * (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)) + packer.flush()
    (tmp_path / "a.dcm").write_bytes(bytes(128) + b"DICM" + start.getvalue() + body)
    with within_megabytes(150), pytest.raises(InputError, match=message):
        read_photo(tmp_path / "a.dcm")
    assert dicom.read_tags(tmp_path / "a.dcm", ["PatientID"]) == {"PatientID": "P1"}


def test_a_text_past_a_limit_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("image\n" + "a\n" * MAX_LINES)
    with pytest.raises(InputError, match="1,048,576 lines"):
        read_table(tmp_path / "a.csv", ["image"])
    (tmp_path / "a.csv").write_text("image\n" + "," * 50 * MAX_LINE_LENGTH)
    with within_megabytes(2), pytest.raises(InputError, match="line 2 is over"):
        read_table(tmp_path / "a.csv", ["image"])


def test_columns_that_are_not_wanted_take_no_memory(tmp_path):
    (tmp_path / "a.csv").write_text("image,note\n" + f"a,{'x' * 5000}\n" * 2000)
    with within_megabytes(4):
        assert len(read_table(tmp_path / "a.csv", ["image"]).rows) == 2000


def test_deep_folders_and_long_chains_of_includes(tmp_path):
    tmp_path.joinpath(*"a" * 101).mkdir(parents=True)
    with pytest.raises(InputError, match="limit of 100 levels"):
        list(walk(tmp_path))
    for number in range(40):
        (tmp_path / f"{number}.yaml").write_text(f"include: {number + 1}.yaml")
    with pytest.raises(InputError, match="limit of 30 files"):
        read_datasets(tmp_path / "0.yaml")


def test_photos_of_one_name_are_not_compared_with_each_other(tmp_path, monkeypatch):
    names = [f"P{number}/OD/image.jpg" for number in range(200)]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    index, masks = PhotoIndex(tmp_path, names), Sidecars(tmp_path, names)
    assert [masks.find(name) for name in names] == [tmp_path / name for name in names]
    folded, fold = [], folders.fold
    monkeypatch.setattr(folders, "fold", lambda text: folded.append(text) or fold(text))
    assert [index.find(name) for name in names] == [[name] for name in names]
    assert len(folded) < 5 * len(names)


PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join)


@given(st.sets(PATHS, max_size=8), PATHS)
def test_the_index_finds_every_path_that_ends_in_a_cell(stems, cell):
    index = PhotoIndex(Path("/a/b"), [f"{stem}.jpg" for stem in stems])
    ending = {f"{stem}.jpg" for stem in stems if f"/a/b/{stem}".endswith(f"/{cell}")}
    assert sorted(index.find(cell)) == sorted({name for name in ending if cell in name} or ending)
