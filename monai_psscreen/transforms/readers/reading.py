"""Any photo as upright 8-bit RGB (height, width, 3)."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from monai_psscreen.transforms.readers.decoded import MAX_PIXELS, Decoded, PhotoError, check_size
from monai_psscreen.transforms.readers.dicom import DICOM_SUFFIXES, is_dicom, read_dicom
from monai_psscreen.transforms.readers.pictures import pillow_values, read_picture
from monai_psscreen.utils.inputs import require_file

logger = logging.getLogger(__name__)

NIFTI_SUFFIXES = (".nii", ".nii.gz")
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
PHOTO_SUFFIXES = (
    *(*JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pnm", ".webp", ".gif"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", *DICOM_SUFFIXES, *NIFTI_SUFFIXES),
)

PhotoSource = str | Path | np.ndarray | Image.Image

_doubts: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


def read_photo(source: PhotoSource) -> np.ndarray:
    """Read a file, a Pillow image or an array (height, width[, channels]) as upright 8-bit RGB.

    Raises:
        PhotoError: if the file is missing, damaged, too large or not a photo.
    """
    return read_reduced(source)[0]


def read_reduced(source: PhotoSource, *, min_side: float | None = None) -> tuple[np.ndarray, tuple[int, int], int]:
    """Read a photo, letting a JPEG decode at 1/2, 1/4 or 1/8 scale while its shorter side keeps ``min_side``.

    Returns:
        The pixels, the upright original's height and width, and the factor by which it was reduced.
    """
    with as_photo_error():
        decoded = _decode(source, min_side)
        pixels, guessed = _to_rgb(decoded)
    doubt = decoded.doubt
    if guessed:
        _warn_once(source, f"16-bit photos that use only {guessed} bits are brightened {2 ** (16 - guessed)}-fold")
    if guessed == 14:  # With fewer bits there is no doubt, because a true 16-bit photo would be black.
        doubt = doubt or "brightened fourfold, as 14-bit data; it may be a dark 16-bit photo"
    doubts = _doubts.get()
    if doubt and doubts is not None:
        doubts.append(doubt)
    elif decoded.doubt:
        _warn_once(source, decoded.doubt)
    return pixels, decoded.original_size or (pixels.shape[0], pixels.shape[1]), decoded.factor


@contextmanager
def noted_doubts() -> Iterator[list[str]]:
    """Collect why the photos that this thread reads meanwhile may not be what a model expects."""
    doubts: list[str] = []
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)


def _warn_once(source: PhotoSource, message: str) -> None:
    _warn(f"In {Path(source).parent}: {message}." if isinstance(source, str | Path) else f"{message}.")


@cache
def _warn(message: str) -> None:
    logger.warning("%s", message)


@contextmanager
def as_photo_error() -> Iterator[None]:
    try:
        yield
    except PhotoError:
        raise
    except UnidentifiedImageError as error:
        raise PhotoError(
            "not a JPEG, PNG, TIFF, BMP, PPM, WebP, GIF, JPEG 2000, DICOM or NIfTI photo; "
            "if it is in a format that is not supported, convert it"
        ) from error
    except Image.DecompressionBombError as error:
        raise PhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; reduce it") from error
    except OSError as error:  # The system's errors give a reason, and those of a decoder do not.
        reason = error.strerror or "the file is truncated or damaged, so copy or export it again"
        raise PhotoError(f"cannot be read: {reason}") from error
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        raise PhotoError(f"cannot be read: {error}") from error


def _decode(source: PhotoSource, min_side: float | None) -> Decoded:
    if isinstance(source, np.ndarray):
        return Decoded(source)
    if isinstance(source, Image.Image):
        return Decoded(pillow_values(source))
    if not require_file(Path(source)).stat().st_size:
        raise PhotoError("the file is empty; export it again")
    if str(source).lower().endswith(NIFTI_SUFFIXES):
        return Decoded(nifti_array(Path(source)))
    return read_dicom(Path(source)) if is_dicom(Path(source)) else read_picture(Path(source), min_side)


def _to_rgb(decoded: Decoded) -> tuple[np.ndarray, int | None]:
    """The pixels, and their depth if it had to be guessed from values that do not fill their 16 bits."""
    array = decoded.values[..., None] if decoded.values.ndim == 2 else decoded.values
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise PhotoError(f"expected one photo shaped (height, width, 3), got {array.shape}")
    check_size(*array.shape[:2])
    colour, bits = _to_8_bits(array[..., :3], decoded.bits)
    if array.shape[2] == 4:  # Transparent pixels may hide anything, so they turn black.
        opacity = _to_8_bits(array[..., 3:], decoded.bits)[0].astype(np.uint16)
        colour = ((colour * opacity + 127) // 255).astype(np.uint8)
    pixels = np.ascontiguousarray(np.broadcast_to(255 - colour if decoded.inverted else colour, (*colour.shape[:2], 3)))
    guessed = decoded.bits is None and (8 < bits < 16 or (bits == 8 and array.dtype == np.uint16))
    return pixels, bits if guessed else None


def _to_8_bits(array: np.ndarray, bits: int | None) -> tuple[np.ndarray, int]:
    if array.dtype == np.uint8:
        return array, 8
    peak = float(array.max())
    if not (array.min() > -0.01 and peak < 2**16):
        raise PhotoError(f"expected pixel values from 0 to 65535, got {array.min()} to {peak}")
    if bits is None and array.dtype.kind == "f" and peak < 2:
        bits = 1
    elif bits is None and not (array % 257).any():  # These are 8-bit values that were stretched to 16 bits.
        bits = 16
    # Cameras put 10, 12 or 14 bits into 16-bit files without saying so. A few hot pixels prove nothing.
    bits = bits or next(depth for depth in (8, 10, 12, 14, 16) if np.mean(array >= 2**depth) < 1e-4)
    return np.rint(array * np.float32(255 / (2**bits - 1))).clip(0, 255).astype(np.uint8), bits


def nifti_array(path: Path) -> np.ndarray:
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    image: Any = nibabel.load(require_file(path))
    packed = image.get_data_dtype().names is not None
    channels = [length for length in image.shape[2:] if length > 1]
    if len(image.shape) < 2 or channels not in ([[]] if packed else [[], [3], [4]]):
        raise PhotoError(f"expected a 2-D colour NIfTI image, got the shape {image.shape}")
    check_size(*image.shape[:2])
    array = np.asarray(image.dataobj)
    if packed:
        array = structured_to_unstructured(array)
    # NIfTI's first axis runs from left to right.
    return array.reshape(*image.shape[:2], -1).swapaxes(0, 1)
