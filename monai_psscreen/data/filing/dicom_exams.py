"""Which DICOM objects are not colour fundus photos. Eye cameras export many such objects beside their photos.

An object counts as a photo unless its header says otherwise. Cameras also store colour photos as Secondary Capture or
VL Photographic, and mark them ``DERIVED\\PRIMARY``. The standard's image types are in PS3.3, section C.8.17.2.
"""

from collections.abc import Mapping

DERIVED = "a picture derived from the camera's own photos or scans"
PDF, _OCT, _MEASUREMENT, _NOTE = "a PDF document", "an OCT scan", "a measurement or map", "a report or note"

_STORAGE = "1.2.840.10008.5.1.4.1.1."
_OPHTHALMIC_PHOTOS = tuple(f"{_STORAGE}77.1.5.{number}" for number in (1, 2, 5, 6))
# Each stands for the SOP classes below it too.
_CLASSES = {
    **dict.fromkeys(("77.1.5.4", "77.1.5.7", "77.1.5.8"), _OCT),
    **dict.fromkeys(("78", "79", "80", "81", "82"), _MEASUREMENT),
    **dict.fromkeys(("11", "88"), _NOTE),
    "66": "raw or derived data",
    "104.1": PDF,
    "104": _NOTE,
}
_MODALITIES = {
    **dict.fromkeys(("OPT", "OPTBSV", "OPTENF", "OCT"), _OCT),
    **dict.fromkeys(("OPM", "OPV", "OAM", "KER", "AR", "SRF", "LEN", "VA", "IOL", "SEG"), _MEASUREMENT),
    **dict.fromkeys(("SR", "DOC", "KO", "PR"), _NOTE),
}
_IMAGE_TYPES = {
    **dict.fromkeys(("INFRARED", "IR", "NIR"), "an infrared picture"),
    **dict.fromkeys(("AUTOFLUORESCENCE", "FAF", "AF"), "an autofluorescence picture"),
    **dict.fromkeys(("FA", "ICG", "ICGA"), "an angiogram"),
    **dict.fromkeys(("RED", "GREEN", "BLUE"), "a picture in one colour"),
    "REDFREE": "a red-free picture",
}


def other_exam(tags: Mapping[str, str]) -> str:
    """What an object is, in words; empty for a colour photo.

    ``DERIVED`` is not conclusive: exporters that wrap a camera's JPEG mark their only copy of it in the same way.

    Args:
        tags: values by keyword, with backslashes between several.
    """
    sop_class = tags["SOPClassUID"]
    for number, kind in _CLASSES.items():
        if f"{sop_class}.".startswith(f"{_STORAGE}{number}."):
            return kind
    image_type = ["".join(filter(str.isalnum, value)) for value in tags["ImageType"].upper().split("\\")]
    says_colour = "COLOR" in image_type
    for value in image_type[2:]:
        if value in _IMAGE_TYPES and not says_colour:
            return _IMAGE_TYPES[value]

    has_colour = tags["PhotometricInterpretation"].startswith(("RGB", "YBR", "PALETTE"))
    by_modality = _MODALITIES.get(tags["Modality"].upper(), "")
    # A camera that also takes OCT scans may give its colour photos that modality.
    if by_modality and not says_colour and sop_class not in _OPHTHALMIC_PHOTOS:
        return DERIVED if has_colour and by_modality == _OCT else by_modality
    if "MONTAGE" in image_type or (image_type[0] == "DERIVED" and "PRIMARY" not in image_type):
        return DERIVED
    return ""
