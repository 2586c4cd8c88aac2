"""DICOM files. Where a file contradicts itself, its pixel data settles the matter or the file is refused."""

import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from monai_psscreen.transforms.readers.decoded import Decoded, PhotoError, check_size
from monai_psscreen.utils.inputs import open_file

DICOM_SUFFIXES = (".dcm", ".dicom")
_GREY = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
# pydicom unpacks a deflated file whole, even to read its header, and a few megabytes can unpack to gigabytes.
MAX_DEFLATED_HEADER = 32 * 2**20
_PIXEL_GROUP = 0x7FE0


def is_dicom(path: Path) -> bool:
    """Look for the DICM prefix after the preamble or, in a file without one, at the group of the first tag."""
    with open_file(path) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in (b"\x02\0", b"\x08\0") and not start[3])


def read_header(path: Path) -> Any:
    import pydicom

    with open_file(path) as file:
        if not _is_deflated(file):
            file.seek(0)
            return pydicom.dcmread(file, stop_before_pixels=True, force=True)
        start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(MAX_DEFLATED_HEADER), MAX_DEFLATED_HEADER)
    return _read_groups(io.BytesIO(start), range(_PIXEL_GROUP))


def _is_deflated(file: BinaryIO) -> bool:
    """Reads the file's meta information, after which any deflated data begins."""
    import pydicom

    pydicom.filereader.read_preamble(file, force=True)
    return _read_groups(file, [2]).get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian


def _read_groups(file: BinaryIO, groups: Sequence[int]) -> Any:
    from pydicom.filereader import read_dataset

    return read_dataset(
        file, is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group not in groups
    )


def _check_unpacked_size(path: Path, header: Any) -> None:
    """Unpack a deflated file piece by piece, keeping nothing, to see that it holds no more than its header says."""
    sample_bytes = 1 if header.get("BitsAllocated") == 8 else 2
    room = MAX_DEFLATED_HEADER + header.Rows * header.Columns * 3 * sample_bytes
    with open_file(path) as file:
        if not _is_deflated(file):
            return
        stream = zlib.decompressobj(-zlib.MAX_WBITS)
        for piece in iter(lambda: file.read(2**15), b""):
            room -= len(stream.decompress(piece))
            if room < 0:
                raise PhotoError(
                    f"this deflated DICOM file unpacks to over the limit of {MAX_DEFLATED_HEADER >> 20} MB beside its "
                    "pixels; export it again"
                )
            if stream.eof:
                return


def read_tags(path: Path, keywords: Sequence[str]) -> dict[str, str]:
    """The header's values as text, with backslashes between several. One that is absent or cut short is empty."""
    from pydicom.multival import MultiValue

    header, tags = read_header(path), dict.fromkeys(keywords, "")
    for keyword in keywords:
        if keyword not in header:
            continue
        # A file that ends within the id P12 must not pass for a file of P1.
        raw = header.get_item(keyword)
        if raw.is_raw and raw.value is not None and len(raw.value) < raw.length:
            continue
        value = header.get(keyword) or ""
        tags[keyword] = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value).strip()
    return tags


def read_dicom(path: Path) -> Decoded:
    import pydicom

    header = read_header(path)
    if "Rows" not in header:
        raise PhotoError("this DICOM file holds no image")
    _require_one_frame(int(header.get("NumberOfFrames") or 1))
    check_size(header.Rows, header.Columns)
    _check_unpacked_size(path, header)
    dataset = pydicom.dcmread(path, force=True)
    if "PixelData" not in dataset:
        raise PhotoError("this DICOM file ends before its pixel data")
    stream = _reconcile_tags(dataset)
    # Both decoders give RGB, even where the tag says YBR.
    values = np.asarray(stream) if stream else pydicom.pixels.pixel_array(dataset)
    _require_one_frame(values.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return Decoded(pydicom.pixels.apply_color_lut(values, dataset))
    return Decoded(
        values,
        bits=dataset.BitsStored if dataset.BitsStored < 16 else None,
        inverted=dataset.PhotometricInterpretation == "MONOCHROME1",
        doubt="a two-colour photo, without blue" if dataset.get("SamplesPerPixelUsed") == 2 else "",
    )


def _require_one_frame(frames: int) -> None:
    if frames > 1:
        raise PhotoError(f"this DICOM file holds {frames} frames; export one photo per file")


def _reconcile_tags(dataset: Any) -> Image.Image | None:
    """Bring the tags in memory into line with the pixel data. Returns its JPEG stream if Pillow must decode that."""
    from pydicom import uid

    if not dataset.file_meta.get("TransferSyntaxUID"):
        if dataset["PixelData"].is_undefined_length:
            raise PhotoError("this DICOM file is compressed, but lacks the header that says how; export it again")
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax, stream = dataset.file_meta.TransferSyntaxUID, None
    if dataset.get("PlanarConfiguration") is None or (syntax.is_compressed and syntax != uid.RLELossless):
        dataset.PlanarConfiguration = 0  # A JPEG stream has its own layout.
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless):
        stream = _reconcile_with_stream(dataset)
    elif not syntax.is_compressed and dataset.PhotometricInterpretation in _COLOUR:
        plane = dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
        if len(dataset.PixelData) - 3 * plane in (0, 1):  # DICOM pads an odd length.
            dataset.SamplesPerPixel = 3
    colours, samples = dataset.PhotometricInterpretation, dataset.SamplesPerPixel
    if colours not in (*_GREY, *_COLOUR):
        raise PhotoError(f"DICOM's PhotometricInterpretation {colours} is not supported; export it as RGB")
    if samples != (3 if colours in _COLOUR else 1):
        raise PhotoError(
            f"this DICOM file contradicts itself: PhotometricInterpretation is {colours}, but SamplesPerPixel is "
            f"{samples}; export it again"
        )
    return stream


def _reconcile_with_stream(dataset: Any) -> Image.Image | None:
    from pydicom.encaps import generate_frames

    frame = next(generate_frames(dataset.PixelData, number_of_frames=1))
    stream: Any = Image.open(io.BytesIO(frame), formats=("JPEG", "JPEG2000"))
    if stream.size != (dataset.Columns, dataset.Rows):
        raise PhotoError(
            f"this DICOM file contradicts itself: Columns and Rows are {dataset.Columns} x {dataset.Rows}, but its "
            f"picture is {stream.width} x {stream.height}; export it again"
        )
    if stream.mode == "RGB":
        dataset.SamplesPerPixel = 3
    if stream.mode != "RGB" or stream.format != "JPEG" or dataset.PhotometricInterpretation in _GREY:
        return None
    subsampled = len({(across, down) for _, across, down, _ in stream.layer}) > 1
    marked = "jfif" in stream.info or stream.info.get("adobe_transform") == 1
    if marked or subsampled:  # Only YCbCr streams are marked or subsampled.
        dataset.PhotometricInterpretation = "YBR_FULL_422"
    # With Adobe's marker pydicom would convert the colours twice, and on components named R, G and B it fails.
    named_rgb = bytes(component for component, *_ in stream.layer) == b"RGB"
    return stream if named_rgb or (marked and "adobe_transform" in stream.info) else None
