"""The formats that Pillow opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from monai_psscreen.transforms.readers.decoded import MAX_PIXELS, Decoded, PhotoError, check_size
from monai_psscreen.utils.inputs import open_file

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP", "GIF", "JPEG2000")
_MAX_PAGES = 20
_THUMBNAIL_SIDE = 100
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow refuses a picture at twice this number, and its default would refuse photos that are within our limit.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """The file's one picture, not yet decoded."""
    # Pillow gets a file object, because its memory map of a path garbles rotated uncompressed TIFFs.
    with open_file(path) as file, Image.open(file, formats=_FORMATS) as image:
        check_size(image.height, image.width)
        # A JPEG's further pictures are previews.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            image.seek(_only_page(image))
        yield image


def _only_page(image: Any) -> int:
    """Beside its photo a TIFF may hold smaller copies of it. Any other page may be the second eye."""
    several = PhotoError("this file holds several pages or frames; export one photo per file")
    if image.format != "TIFF":
        raise several
    sizes = [page.size for page in islice(ImageSequence.Iterator(image), _MAX_PAGES)]
    main = int(np.argmax([width * height for width, height in sizes]))
    check_size(*sizes[main][::-1])
    for page, size in enumerate(sizes):
        if page != main and (size == sizes[main] or len(sizes) == _MAX_PAGES or not _is_copy(image, page, main)):
            raise several
    return main


def _is_copy(image: Any, page: int, main: int) -> bool:
    def thumbnail(page: int) -> np.ndarray:
        image.seek(page)
        return np.asarray(image.convert("RGB").resize((32, 32), Image.Resampling.BOX), np.float32)

    image.seek(page)
    is_marked = image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
    return is_marked or max(image.size) <= _THUMBNAIL_SIDE or np.abs(thumbnail(page) - thumbnail(main)).mean() < 2


def read_picture(path: Path, min_side: float | None) -> Decoded:
    with open_picture(path) as image:
        width, height = image.size
        if _is_deep_colour(image):
            return Decoded(_read_deep_colour(path, image))
        if min_side is None or not image.draft(None, (int(np.ceil(min_side)),) * 2):
            return Decoded(pillow_values(image))
        size = (width, height) if _orientation(image) in (5, 6, 7, 8) else (height, width)
        return Decoded(pillow_values(image), original_size=size, factor=round(width / image.width))


def pillow_values(image: Image.Image) -> np.ndarray:
    check_size(image.height, image.width)
    image = upright(image)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    elif image.mode != "RGB" and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    return np.asarray(image)


def upright(image: Image.Image) -> Image.Image:
    """Unlike ``ImageOps.exif_transpose``, this does not write the tags back, which fails if any has an odd type."""
    image.load()  # Loading rotates a TIFF and removes its tag, so it must come first.
    transpose = _EXIF_TRANSPOSES.get(_orientation(image))
    return image if transpose is None else image.transpose(transpose)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # The EXIF data is damaged, and viewers show such a photo as it is stored.
        return 1


def _is_deep_colour(image: Any) -> bool:
    """Pillow would keep only the high byte of these, which leaves 12-bit data nearly black."""
    if image.format == "TIFF":
        deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))) > 8
    elif image.format == "PPM":
        deep = image.tile[0].args[-1] == 65535
    else:
        deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
    return deep and image.mode in ("RGB", "RGBA")


def _read_deep_colour(path: Path, image: Any) -> np.ndarray:
    page = image.tell()
    if image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
        import tifffile  # OpenCV would take the planes for interleaved values.

        planes = list(tifffile.imread(path, key=page))
    else:
        read, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED, range=(page, page + 1))
        if not read:
            raise PhotoError("cannot be read: the 16-bit data is damaged")
        planes = [pages[0][..., channel] for channel in [2, 1, 0, 3][: pages[0].shape[2]]]
        if image.format == "TIFF":  # OpenCV has turned it upright already.
            return np.dstack(planes)
    transpose = _EXIF_TRANSPOSES.get(_orientation(image))
    if transpose is not None:
        planes = [np.asarray(Image.fromarray(plane).transpose(transpose)) for plane in planes]
    return np.dstack(planes)
