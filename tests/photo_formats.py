"""Ways to save an RGB array without loss. Each takes the pixels and a folder, and returns the file."""

from functools import partial

import cv2
import nibabel
import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

# What undoes each EXIF orientation.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def picture(pixels, folder, *, name, mode="RGB", orientation=1, **options):
    image = Image.fromarray(pixels).convert(mode)
    if orientation > 1:
        image = image.transpose(STORED_AS[orientation])
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    image.save(folder / name, **options)
    return folder / name


def deep(pixels, folder, *, name, bits=16, alpha=False):
    values = np.rint(pixels[..., ::-1] * ((2**bits - 1) / 255)).astype(np.uint16)
    if alpha:
        values = np.dstack([values, np.full(values.shape[:2], 65535, np.uint16)])
    cv2.imwrite(str(folder / name), values)
    return folder / name


def deep_tiff(pixels, folder, *, name, planar=False, orientation=1, thumbnail=False, **options):
    turned = Image.fromarray(pixels).transpose(STORED_AS[orientation]) if orientation > 1 else pixels
    values = np.asarray(turned).astype(np.uint16) * 257
    with tifffile.TiffWriter(folder / name, byteorder=options.pop("byteorder", "<")) as file:
        if thumbnail:
            file.write(values[:: len(values) // 32, :: len(values) // 32], photometric="rgb")
        options |= {"planarconfig": "separate" if planar else "contig", "extratags": [(274, "H", 1, orientation)]}
        file.write(values.transpose(2, 0, 1) if planar else values, photometric="rgb", **options)
    return folder / name


def dicom_dataset(pixels, photometric="RGB", bits=8):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.set_pixel_data(pixels, photometric, bits)
    return dataset


def dicom(pixels, folder, *, name, syntax=uid.ExplicitVRLittleEndian, **tags):
    dataset = dicom_dataset(pixels)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    dataset.save_as(folder / name, enforce_file_format=True)
    return folder / name


def bare_dicom(pixels, folder, *, name, implicit_vr):
    """Without the preamble and the header that names the encoding."""
    dataset = dicom_dataset(pixels)
    del dataset.file_meta
    dataset.save_as(folder / name, implicit_vr=implicit_vr, little_endian=True)
    return folder / name


def nifti(pixels, folder, *, name, packed=False):
    array = np.ascontiguousarray(pixels.swapaxes(0, 1))
    if packed:
        array = array.view([("R", "u1"), ("G", "u1"), ("B", "u1")])
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), folder / name)
    return folder / name


LOSSLESS = {
    save.keywords["name"]: save
    for save in (
        partial(picture, name="眼底 v1.2.PNG", compress_level=1),
        partial(picture, name="a.bmp"),
        partial(picture, name="a.ppm"),
        partial(picture, name="a.webp", lossless=True, method=0, quality=0),
        partial(picture, name="alpha.tif", mode="RGBA"),
        partial(picture, name="cmyk.tif", mode="CMYK"),
        partial(picture, name="turned.png", orientation=6, compress_level=1),
        partial(picture, name="turned_lzw.tiff", orientation=8, compression="tiff_lzw"),
        *(partial(picture, name=f"turned_{value}.tif", orientation=value) for value in STORED_AS),
        partial(deep, name="16.png"),
        partial(deep, name="16_alpha.png", alpha=True),
        partial(deep, name="12.tif", bits=12),
        partial(deep, name="12.ppm", bits=12),
        partial(deep_tiff, name="planar.tif", planar=True),
        partial(deep_tiff, name="planar_turned.tif", planar=True, orientation=6, compression="zlib", byteorder=">"),
        partial(deep_tiff, name="16_after_thumbnail.tif", orientation=8, thumbnail=True),
        partial(picture, name="a.jp2"),
        partial(dicom, name="a.dcm"),
        partial(dicom, name="deflated.dcm", syntax=uid.DeflatedExplicitVRLittleEndian),
        partial(dicom, name="no_planar_tag.dcm", PlanarConfiguration=None),
        partial(dicom, name="one_sample.dcm", SamplesPerPixel=1),
        partial(bare_dicom, name="implicit.dcm", implicit_vr=True),
        partial(bare_dicom, name="IM0001", implicit_vr=False),
        partial(dicom, name="1.2.840.10008"),
        partial(nifti, name="a.nii.gz"),
        partial(nifti, name="packed.nii", packed=True),
    )
}
