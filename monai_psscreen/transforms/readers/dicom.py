"""DICOM files. Where a file contradicts itself, its pixel data settles the matter or the file is refused."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from monai_psscreen.transforms.readers.decoded import Decoded, PhotoError, check_size
from monai_psscreen.utils.inputs import open_file

DICOM_SUFFIXES = (".dcm", ".dicom")
_GREY = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


def is_dicom(path: Path) -> bool:
    """Look for the DICM prefix after the preamble or, in a file without one, at the group of the first tag."""
    with open_file(path) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in (b"\x02\0", b"\x08\0") and not start[3])


def read_header(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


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
