import io
import os
import struct
import zlib

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from monai_psscreen.transforms import LoadPhotod, PhotoError, read_photo
from monai_psscreen.transforms.masks import read_mask
from monai_psscreen.transforms.readers.pictures import open_picture
from monai_psscreen.transforms.readers.reading import noted_doubts
from tests.helpers import fundus
from tests.photo_formats import LOSSLESS, deep, dicom, dicom_dataset, picture

PIXELS = fundus()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_header(path, side):
    """A PNG that states its size and holds no pixels."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b""))
    return path


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_formats_give_the_same_pixels(name, tmp_path):
    np.testing.assert_array_equal(read_photo(LOSSLESS[name](PIXELS, tmp_path)), PIXELS)


@pytest.mark.parametrize("options", [{"orientation": 6}, {"mode": "CMYK"}, {"progressive": True}])
def test_jpegs(options, tmp_path):
    read = read_photo(picture(PIXELS, tmp_path, name="a.JPG", quality=95, **options))
    assert np.abs(read.astype(int) - PIXELS).mean() < 3


def test_a_turned_16_bit_png(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    content = LOSSLESS["16.png"](np.rot90(PIXELS), tmp_path).read_bytes()
    (tmp_path / "a.png").write_bytes(content[:33] + png_chunk(b"eXIf", exif.tobytes()[6:]) + content[33:])
    np.testing.assert_array_equal(read_photo(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize("compressed", [False, True])
def test_ybr_dicom_is_converted_once(compressed, tmp_path):
    dataset = dicom_dataset(convert_color_space(PIXELS, "RGB", "YBR_FULL"), "YBR_FULL")
    if compressed:
        jpeg = io.BytesIO()
        Image.fromarray(PIXELS).save(jpeg, "JPEG", quality=95, subsampling=1)
        dataset.PixelData = encapsulate([jpeg.getvalue()])
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.save_as(tmp_path / "IM0001", enforce_file_format=True)
    assert np.abs(read_photo(tmp_path / "IM0001").astype(int) - PIXELS).mean() < 3


def stream(kind="JPEG", *, marker=None, **options):
    """``marker`` takes the place of JFIF's."""
    content = io.BytesIO()
    Image.fromarray(PIXELS).save(content, kind, **{"quality": 95} | options)
    content = content.getvalue()
    return content if marker is None else content[:2] + marker + content[4 + int.from_bytes(content[4:6]) :]


ADOBE_YCBCR = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "tags"),
    [
        ({"marker": ADOBE_YCBCR}, {"PhotometricInterpretation": "YBR_FULL_422"}),
        ({"marker": ADOBE_YCBCR, "subsampling": 0}, {}),
        ({"marker": b""}, {}),
        ({"keep_rgb": True, "subsampling": 0}, {"PhotometricInterpretation": "YBR_FULL"}),
        ({"keep_rgb": True, "subsampling": 0, "marker": b""}, {}),
        ({}, {"PhotometricInterpretation": "YBR_PARTIAL_420"}),
        ({}, {"PlanarConfiguration": 1}),
        ({}, {"SamplesPerPixel": 1}),
        ({"kind": "JPEG2000", "no_jp2": True}, {"PlanarConfiguration": 1, "syntax": uid.JPEG2000Lossless}),
    ],
)
def test_a_dicom_files_stream_overrules_its_tags(options, tags, tmp_path):
    tags = {"syntax": uid.JPEGBaseline8Bit, "PixelData": encapsulate([stream(**options)])} | tags
    assert np.abs(read_photo(dicom(PIXELS, tmp_path, name="a", **tags)).astype(int) - PIXELS).mean() < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"SamplesPerPixel": 1, "PixelData": PIXELS[..., 0].tobytes()}, "is RGB, but SamplesPerPixel is 1"),
        ({"PhotometricInterpretation": "MONOCHROME2"}, "is MONOCHROME2, but SamplesPerPixel is 3"),
        ({"PhotometricInterpretation": "YBR_PARTIAL_422"}, "YBR_PARTIAL_422 is not supported"),
        ({"PixelData": PIXELS.tobytes() * 2}, "holds 2 frames"),
        (
            {"syntax": uid.JPEGBaseline8Bit, "PixelData": encapsulate([stream()]), "Rows": 288, "Columns": 264},
            "are 264 x 288, but its picture is 288 x 264",
        ),
    ],
)
def test_a_contradiction_that_nothing_settles_is_named(tags, message, tmp_path):
    with pytest.raises(PhotoError, match=message):
        read_photo(dicom(PIXELS, tmp_path, name="a", **tags))


def test_a_mistyped_tag_does_not_stop_the_turn(tmp_path):
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 2, 274, 3, 1, 6) + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.jpg", quality=95, exif=exif)
    assert np.abs(read_photo(tmp_path / "a.jpg").astype(int) - PIXELS).mean() < 3


@pytest.mark.parametrize(("name", "step"), [("a.tif", 1), ("a.tif", 2), ("a.png", 1), ("a.gif", 1), ("a.webp", 1)])
def test_a_second_eye_on_a_second_page_is_refused(name, step, tmp_path):
    Image.fromarray(PIXELS).save(
        tmp_path / name, save_all=True, append_images=[Image.fromarray(fundus(1)[::step, ::step])]
    )
    with pytest.raises(PhotoError, match="several pages or frames"):
        read_photo(tmp_path / name)


def test_smaller_copies_are_no_second_eye(tmp_path):
    photo = Image.fromarray(PIXELS)
    photo.save(tmp_path / "a.tif", save_all=True, append_images=[photo.reduce(2), photo.reduce(4)])
    photo.save(tmp_path / "a.jpg", "MPO", quality=95, save_all=True, append_images=[photo.reduce(2)])
    for name in ("a.tif", "a.jpg"):
        assert np.abs(read_photo(tmp_path / name).astype(int) - PIXELS).mean() < 3


def test_a_gif_mask(tmp_path):
    classes = np.digitize(PIXELS[..., 1], [30, 150])
    Image.fromarray(np.array([255, 128, 0], np.uint8)[classes]).save(tmp_path / "a.gif")
    values = {255: "background", 128: "rim", 0: "cup"}
    read = read_mask(tmp_path / "a.gif", values, list(values.values()), size=classes.shape)
    np.testing.assert_array_equal(read, classes)


def test_brightening_and_missing_colours_are_never_silent(tmp_path, caplog):
    def doubts_of(path):
        with noted_doubts() as doubts:
            read_photo(path)
        return "".join(doubts)

    assert not doubts_of(LOSSLESS["16.png"](PIXELS, tmp_path)) and not caplog.text
    assert not doubts_of(LOSSLESS["12.tif"](PIXELS, tmp_path)) and "12 bits are brightened 16-fold" in caplog.text
    dark = PIXELS.astype(np.uint16) * 60
    assert "may be a dark 16-bit photo" in doubts_of(deep(PIXELS, tmp_path, name="dark.png", bits=14))
    dicom_dataset(dark, bits=14).save_as(tmp_path / "stated.dcm", enforce_file_format=True)
    assert not doubts_of(tmp_path / "stated.dcm")
    assert "two-colour" in doubts_of(dicom(PIXELS, tmp_path, name="a.dcm", SamplesPerPixelUsed=2))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pillows_own_limit_does_not_refuse_a_photo_within_ours(tmp_path):
    with open_picture(png_header(tmp_path / "large.png", 14_100)) as image:
        assert 198e6 < image.width * image.height < 200e6


def test_palette_grey_and_transparency(tmp_path):
    palette = Image.fromarray(PIXELS).quantize(256)
    palette.save(tmp_path / "palette.png")
    np.testing.assert_array_equal(read_photo(tmp_path / "palette.png"), palette.convert("RGB"))
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(read_photo(tmp_path / "grey.png"), PIXELS[..., [0, 0, 0]])
    outside = ~PIXELS.any(2, keepdims=True)
    Image.fromarray(np.dstack([PIXELS + outside * np.uint8(200), ~outside * np.uint8(255)])).save(
        tmp_path / "alpha.png"
    )
    np.testing.assert_array_equal(read_photo(tmp_path / "alpha.png"), PIXELS)


def test_bit_depth_survives_darkness_and_hot_pixels():
    np.testing.assert_array_equal(read_photo((PIXELS // 8).astype(np.uint16) * 257), PIXELS // 8)
    twelve_bits = np.rint(PIXELS * (4095 / 255)).astype(np.uint16)
    twelve_bits[0, 0] = 65535
    np.testing.assert_array_equal(read_photo(twelve_bits)[1:], PIXELS[1:])


def test_a_tiffs_thumbnail_and_damaged_exif_are_passed_over(tmp_path):
    photo = Image.fromarray(PIXELS)
    photo.resize((8, 8)).save(tmp_path / "a.tif", save_all=True, append_images=[photo])
    photo.save(tmp_path / "a.png", exif=b"Exif\0\0damaged data")
    for name in ("a.tif", "a.png"):
        np.testing.assert_array_equal(read_photo(tmp_path / name), PIXELS)


def test_arrays_in_any_usual_range():
    for array in (PIXELS / 255, PIXELS.astype(np.float32), PIXELS.astype(np.int64)):
        np.testing.assert_array_equal(read_photo(array), PIXELS)
    with pytest.raises(PhotoError, match="height, width, 3"):
        read_photo(PIXELS.transpose(2, 0, 1))


def test_damaged_files_say_why(tmp_path):
    whole = picture(PIXELS, tmp_path, name="a.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.jpg").touch()
    nibabel.save(nibabel.Nifti1Image(np.zeros((8, 8, 8), np.uint8), np.eye(4)), tmp_path / "volume.nii")
    os.mkfifo(tmp_path / "pipe.jpg")
    os.mkfifo(tmp_path / "pipe.nii")
    (tmp_path / "link.jpg").symlink_to("link.jpg")
    reasons = {
        "pipe.jpg": "a pipe",
        "pipe.nii": "a pipe",
        "link.jpg": "symbolic links",
        "cut.jpg": "truncated.*export it again",
        "empty.jpg": "is empty",
        "gone.jpg": "No such file",
        "volume.nii": "2-D colour",
    }
    for name, reason in reasons.items():
        with pytest.raises(PhotoError, match=f"{name}: .*{reason}"):
            LoadPhotod("image")({"image": tmp_path / name})


@pytest.mark.parametrize("side", [14_200, 90_000])
def test_a_huge_photo_is_refused_from_its_header(side, tmp_path):
    with pytest.raises(PhotoError, match="200 megapixels"):
        read_photo(png_header(tmp_path / "huge.png", side))
