"""A sample of a dataset's photos as the network will see them."""

import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from monai_psscreen.data import Record
from monai_psscreen.transforms.preparation import prepare_photo
from monai_psscreen.transforms.readers.reading import PhotoError
from monai_psscreen.utils.files import atomic
from monai_psscreen.utils.results import unused_path
from monai_psscreen.utils.threads import map_in_threads

_SIDE, _CAPTION, _COLUMNS, _MOST = 160, 28, 10, 60
_MARK = "A contact sheet of psscreen check"


def write_contact_sheet(path: Path, records: Sequence[Record]) -> None:
    """Any other file at ``path`` stays, and the sheet gets a number."""
    sample = records[:: math.ceil(len(records) / _MOST)]
    columns = min(len(sample), _COLUMNS)
    sheet = Image.new("RGB", (columns * _SIDE, math.ceil(len(sample) / columns) * (_SIDE + _CAPTION)))
    for index, tile in enumerate(map_in_threads(_tile, sample)):
        sheet.paste(tile, (index % columns * tile.width, index // columns * tile.height))
    with atomic(unused_path(path, mark=_MARK)) as partial:
        sheet.save(partial, "JPEG", quality=88, comment=_MARK)


def _tile(record: Record) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "#303438")
    found = [
        task if label == (1,) else f"{task[:16]} {'/'.join(map(str, label))}"
        for task, label in record.labels.items()
        if 0 not in label
    ]
    try:
        tile.paste(Image.fromarray(prepare_photo(record.path, size=_SIDE - 4, box=record.box).pixels), (2, 2))
    except PhotoError:
        found = ["unreadable"]
    ImageDraw.Draw(tile).multiline_text((3, _SIDE - 1), f"{record.name[-28:]}\n{', '.join(found)}", "white", spacing=2)
    return tile
