"""The eye that a cell, a heading or a file's name states."""

import re
from pathlib import PurePosixPath

from monai_psscreen.data.filing.folders import without_suffix
from monai_psscreen.referral.visits import LEFT, RIGHT
from monai_psscreen.utils.text import fold

_SIDES = {
    **dict.fromkeys(("left", "l", "os", "le"), LEFT),
    **dict.fromkeys(("right", "r", "od", "re"), RIGHT),
}
_WORD = re.compile(r"(?<![^\W\d_])(left|right)(?:eye)?(?![^\W\d_])")
_ABBREVIATION = re.compile(r"\d*(os|od)\d*")
# With more digits, as in R001, the letter is more likely part of an id.
_LETTER = re.compile(r"\d*([lr]e?)\d?")
_LETTER_BESIDE_ID = re.compile(r"\d*([lr]e?)\d{0,2}")
_FOLDER = re.compile(r"(left|right|os|od)(?:eyes?|fundus|images?|photos?|[\W_])*")


def side_of_cell(cell: str) -> str:
    """The side that the whole text names, as ``L``, ``OD`` or ``left eye`` do; or empty."""
    return _SIDES.get(re.sub(r"[\W_]+", "", fold(cell)).removesuffix("eye"), "")


def side_within(text: str, *, patient: str = "") -> str:
    """The side that a part of the text plainly states. Empty if it states none, or both.

    Args:
        patient: an id that may be in the text, and that says nothing of the side even if it is ``L1``.
    """
    text, letter = fold(re.sub(r"(Left|Right)(?=[A-Z][a-z])", r"_\1_", text)), _LETTER
    if patient:
        text, has_id = re.subn(rf"(?<![^\W_]){re.escape(fold(patient))}(?![^\W_])", " ", text, count=1)
        if has_id:
            letter = _LETTER_BESIDE_ID
    parts = re.split(r"[\W_]+", text)
    words = _WORD.findall(text) + [match[1] for match in map(_ABBREVIATION.fullmatch, parts) if match]
    letters = [match[1] for match in map(letter.fullmatch, parts) if match]
    sides = {_SIDES[each] for each in words or letters}  # A letter beside a word may be someone's initial.
    return sides.pop() if len(sides) == 1 else ""


def side_of_name(name: str, *, patient: str = "") -> str:
    """From a file's own name, as in ``12_l1.jpg``, or else from a folder's, as in ``12/OD/macula/1.jpg``."""
    path = PurePosixPath(name)
    side = side_within(without_suffix(path.name), patient=patient) or side_of_cell(path.parent.name)
    # Higher up, a single letter is more likely the initial that patients are sorted by.
    folders = (_FOLDER.fullmatch(fold(folder.name)) for folder in path.parents)
    return side or next((_SIDES[match[1]] for match in folders if match), "")
