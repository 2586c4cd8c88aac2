"""DICOM files."""

from pathlib import Path
from typing import Any

from monai_psscreen._inputs import open_file

DICOM_SUFFIXES = (".dcm", ".dicom")


def is_dicom(path: Path) -> bool:
    """By the mark after the preamble, or for a file without one, by its first tag."""
    with open_file(path) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0" and len(start) == 132)


def read_header(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, force=True)
