"""Pixel masks: reading and writing them, and moving them between a photo and its prepared form."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from monai_psscreen.errors import first_few
from monai_psscreen.structures import UNKNOWN_PIXEL
from monai_psscreen.transforms.preparation import Geometry
from monai_psscreen.transforms.readers.pictures import open_picture, upright
from monai_psscreen.transforms.readers.reading import NIFTI_SUFFIXES, PhotoError, as_photo_error, nifti_array
from monai_psscreen.utils.files import atomic
from monai_psscreen.utils.results import has_mark

# A mask value is one number: a grey level, or this plus a colour's 24 bits.
_COLOUR = 1 << 24
_WRITER = "monai_psscreen"


def parse_value(text: str) -> int:
    """``128`` or ``#ff8000``."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(_as_values(np.array([list(bytes.fromhex(text[1:]))]))[0])
    if not (text.isdecimal() and int(text) < 2**16):
        raise ValueError(f"{text!r} is not a grey level such as 128, or a colour in quotes such as '#ff8000'")
    return int(text)


def format_value(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def read_mask(path: Path, values: Mapping[int, str], structures: Sequence[str], *, size: tuple[int, int]) -> np.ndarray:
    """Each pixel's index in ``structures``, as uint8 (height, width).

    Args:
        values: the structure that each value stands for. One that is not in ``structures`` is unknown.
        size: the upright photo's height and width.

    Raises:
        PhotoError: naming the file, if it cannot be read, has another size or holds an undeclared value.
    """
    try:
        with as_photo_error():
            stored = _read_values(path, values)
    except PhotoError as error:
        raise PhotoError(f"the mask {path}: {error}") from error
    if stored.shape != size:
        raise PhotoError(
            f"the mask {path} is {stored.shape[1]} x {stored.shape[0]}, but its photo is {size[1]} x {size[0]}. "
            "Save it at the photo's size"
        )
    classes = np.full(size, UNKNOWN_PIXEL, np.uint8)
    undeclared = np.ones(size, bool)
    for value, name in values.items():
        pixels = stored == value
        undeclared &= ~pixels
        if name in structures:
            classes[pixels] = structures.index(name)
    if undeclared.any():
        found = [format_value(value) for value in np.unique(stored[undeclared]).tolist()]
        raise PhotoError(
            f"the mask {path} holds the undeclared value(s) {first_few(found)}. Add them to values: under masks:; "
            "or, if JPEG or resizing made them, export the mask again as PNG"
        )
    return classes


def _read_values(path: Path, declared: Collection[int]) -> np.ndarray:
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        array = nifti_array(path)
        if (array != np.rint(array)).any():
            raise PhotoError("its values are not whole numbers")
        return _as_values(array) if array.shape[2] > 1 else array[..., 0].astype(np.int32)
    with open_picture(path) as stored:
        image = upright(stored).copy()
    if image.mode == "L" or image.mode.startswith("I"):
        return np.asarray(image)
    colours = np.asarray(image.convert("RGBA"))
    values = _as_values(colours)
    # Labelling tools put the class in the palette index; PNG optimisers put grey levels in the palette.
    if image.mode == "P" and not np.isin(values, list(declared)).all():
        return np.asarray(image)
    if (colours[..., 3] < 255).any():
        raise PhotoError("it has transparent pixels, which could mean anything. Save it without transparency")
    return values


def _as_values(colours: np.ndarray) -> np.ndarray:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def prepare_mask(classes: np.ndarray, geometry: Geometry, size: tuple[int, int]) -> np.ndarray:
    """What the prepared photo shows of a mask. Padding is background."""
    left, top, width, height = geometry.window
    view = Image.fromarray(classes).transform(
        size[::-1], Image.Transform.EXTENT, (left, top, left + width, top + height), Image.Resampling.NEAREST
    )
    return np.asarray(view)


def mask_on_original(probabilities: np.ndarray, geometry: Geometry, size: tuple[int, int] | None = None) -> np.ndarray:
    """The likeliest structure of each pixel of the original, or of a copy of that size. Unseen parts are background."""
    highest = geometry.to_original(probabilities[0], size=size)
    classes = np.zeros(highest.shape, np.uint8)
    for index in range(1, len(probabilities)):
        on_original = geometry.to_original(probabilities[index], size=size)
        classes[on_original > highest] = index
        np.maximum(highest, on_original, out=highest)
    return classes


def write_mask(path: Path, classes: np.ndarray, values: Sequence[int]) -> None:
    """A PNG in which each structure has its value."""
    if max(values) >= _COLOUR:
        coded = [value - _COLOUR if value >= _COLOUR else value * 0x010101 for value in values]
        table = np.array([list(colour.to_bytes(3)) for colour in coded], np.uint8)
    else:
        table = np.array(values, np.uint8 if max(values) < 256 else np.uint16)
    mark = PngInfo()
    mark.add_text("Software", _WRITER)
    with atomic(path) as partial:
        Image.fromarray(table[classes]).save(partial, "PNG", pnginfo=mark)


def is_predicted_mask(path: Path) -> bool:
    """Whether ``write_mask`` wrote this file. Any other may be somebody's true mask."""
    return has_mark(path, f"tEXtSoftware\0{_WRITER}")
