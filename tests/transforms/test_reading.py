import io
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
from tests.helpers import fundus
from tests.photo_formats import LOSSLESS, dicom_dataset, picture

PIXELS = fundus()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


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
    reasons = {
        "cut.jpg": "truncated",
        "empty.jpg": "not a JPEG",
        "gone.jpg": "No such file",
        "volume.nii": "2-D colour",
    }
    for name, reason in reasons.items():
        with pytest.raises(PhotoError, match=f"{name}: .*{reason}"):
            LoadPhotod("image")({"image": tmp_path / name})


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 90_000])
def test_a_huge_photo_is_refused_from_its_header(side, tmp_path):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b""))
    with pytest.raises(PhotoError, match="200 megapixels"):
        read_photo(tmp_path / "huge.png")
