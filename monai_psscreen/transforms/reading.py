"""Any photo as upright 8-bit RGB (height, width, 3)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from monai_psscreen.errors import InputError
from monai_psscreen.transforms.dicom import DICOM_SUFFIXES, is_dicom

__all__ = ["PhotoError", "read_photo"]

MAX_PIXELS = 200_000_000
PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pnm", ".webp"),
    *(*DICOM_SUFFIXES, *NIFTI_SUFFIXES),
)

# Pillow's own guard would refuse photos below our limit, which is checked before any pixel is decoded.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

PhotoSource = str | Path | np.ndarray | Image.Image


class PhotoError(InputError):
    """A photo cannot be read. The message says why, and leaves naming the file to the caller."""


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
    with explained():
        if isinstance(source, np.ndarray):
            pixels = _from_array(source)
        elif isinstance(source, Image.Image):
            pixels = _from_pillow(source)
        elif str(source).lower().endswith(NIFTI_SUFFIXES):
            pixels = _from_array(nifti_array(Path(source)))
        elif is_dicom(Path(source)):
            pixels = _read_dicom(Path(source))
        else:
            return _read_picture(Path(source), min_side)
    return pixels, (pixels.shape[0], pixels.shape[1]), 1


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except PhotoError:
        raise
    except UnidentifiedImageError as error:
        raise PhotoError("not a JPEG, PNG, TIFF, BMP, PPM, WebP, DICOM or NIfTI photo") from error
    except Image.DecompressionBombError as error:
        raise PhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; reduce it") from error
    except Exception as error:  # decoders raise all kinds of errors on damaged files
        raise PhotoError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise PhotoError(f"{width} x {height} is over the limit of {MAX_PIXELS // 10**6} megapixels; reduce it")


def _read_picture(path: Path, min_side: float | None) -> tuple[np.ndarray, tuple[int, int], int]:
    # From a file object, because Pillow's memory map of a path garbles rotated uncompressed TIFFs.
    with path.open("rb") as file, Image.open(file, formats=PILLOW_FORMATS) as image:
        if isinstance(image, TiffImageFile):  # the first page may be a thumbnail
            image.seek(int(np.argmax([page.width * page.height for page in ImageSequence.Iterator(image)])))
        width, height = image.size
        _check_size(height, width)
        if _is_deep_colour(image):
            pixels = _read_deep_colour(path, image)
            return pixels, (pixels.shape[0], pixels.shape[1]), 1
        if min_side is None or not image.draft(None, (int(np.ceil(min_side)),) * 2):
            pixels = _from_pillow(image)
            return pixels, (pixels.shape[0], pixels.shape[1]), 1
        factor = round(width / image.width)
        sideways = _orientation(image) in (5, 6, 7, 8)
        return _from_pillow(image), (width, height) if sideways else (height, width), factor


def _is_deep_colour(image: Any) -> bool:
    """Pillow would keep only the high byte of these, which leaves 12-bit data nearly black."""
    if image.format == "TIFF":
        deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))) > 8
    elif image.format == "PPM":
        deep = image.tile[0].args[-1] == 65535
    else:
        deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
    return deep and image.mode in ("RGB", "RGBA")


def _read_deep_colour(path: Path, image: Image.Image) -> np.ndarray:
    stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if stored is None:
        raise PhotoError("cannot be read: the 16-bit data is damaged")
    pixels = _from_array(stored[..., [2, 1, 0, 3][: stored.shape[2]]])
    if image.format == "TIFF":  # OpenCV has turned it upright already
        return pixels
    upright = Image.fromarray(pixels)
    upright.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return _from_pillow(upright)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # damaged EXIF; viewers show such a photo as it is stored
        return 1


def _from_pillow(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    image.load()
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    elif image.mode != "RGB" and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    return _from_array(np.asarray(image))


def _from_array(array: np.ndarray, bits: int | None = None) -> np.ndarray:
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise PhotoError(f"expected one photo shaped (height, width, 3), got {array.shape}")
    _check_size(*array.shape[:2])
    colour = _to_8_bits(array[..., :3], bits)
    if array.shape[2] == 4:  # transparent pixels may hide anything, so they turn black
        opacity = _to_8_bits(array[..., 3:], bits).astype(np.uint16)
        colour = ((colour * opacity + 127) // 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(colour, (*colour.shape[:2], 3)))


def _to_8_bits(array: np.ndarray, bits: int | None) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    peak = float(array.max())
    if not (array.min() > -0.01 and peak < 2**16):
        raise PhotoError(f"expected pixel values from 0 to 65535, got {array.min()} to {peak}")
    if bits is None and array.dtype.kind == "f" and peak < 2:
        bits = 1
    elif bits is None and not (array % 257).any():  # 8 bits, stretched to 16
        bits = 16
    # Cameras put 10, 12 or 14 bits into 16-bit files without saying so. A few hot pixels prove nothing.
    bits = bits or next(depth for depth in (8, 10, 12, 14, 16) if np.mean(array >= 2**depth) < 1e-4)
    return np.rint(array * np.float32(255 / (2**bits - 1))).clip(0, 255).astype(np.uint8)


def _read_dicom(path: Path) -> np.ndarray:
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise PhotoError("this DICOM file holds no image")
    if int(header.get("NumberOfFrames") or 1) > 1:
        raise PhotoError(f"this DICOM file holds {header.NumberOfFrames} frames; export one photo per file")
    _check_size(header.Rows, header.Columns)
    pixels = pydicom.pixels.pixel_array(path)  # RGB, even where the tag says YBR
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _from_array(pydicom.pixels.apply_color_lut(pixels, header))
    pixels = _from_array(pixels, bits=header.BitsStored if header.BitsStored < 16 else None)
    return 255 - pixels if header.PhotometricInterpretation == "MONOCHROME1" else pixels


def nifti_array(path: Path) -> np.ndarray:
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    image: Any = nibabel.load(path)
    packed = image.get_data_dtype().names is not None
    channels = [length for length in image.shape[2:] if length > 1]
    if len(image.shape) < 2 or channels not in ([[]] if packed else [[], [3], [4]]):
        raise PhotoError(f"expected a 2-D colour NIfTI image, got the shape {image.shape}")
    _check_size(*image.shape[:2])
    array = np.asarray(image.dataobj)
    if packed:
        array = structured_to_unstructured(array)
    # NIfTI's first axis runs from left to right.
    return array.reshape(*image.shape[:2], -1).swapaxes(0, 1)
