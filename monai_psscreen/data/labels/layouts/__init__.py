"""Public datasets as they are downloaded. A layout turns a root folder into ordinary sources."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from monai_psscreen.data.labels.cells import read_split
from monai_psscreen.data.labels.datasets_file import DatasetSpec
from monai_psscreen.data.labels.layouts import authors, odir, public
from monai_psscreen.data.labels.layouts.download import Download
from monai_psscreen.data.labels.sources import Source
from monai_psscreen.errors import InputError
from monai_psscreen.utils.text import fold

_LAYOUTS: dict[str, Callable[[Download], list[Source]]] = {
    "adam": public.adam,
    "aptos": public.aptos,
    "ddr": public.ddr,
    "hpmi": public.hpmi,
    "hrdc": public.hrdc,
    "kaggle_cataract": public.kaggle_cataract,
    "odir": odir.odir,
    "odir200x3": odir.odir200x3,
    "origa": public.origa,
    "palm": public.palm,
    "psscreen": authors.psscreen,
    "refuge": public.refuge,
    "rfmid": public.rfmid,
}
_ALIASES = {"refuge2": "refuge", "kaggle_cat": "kaggle_cataract", "kaggle_hr": "hrdc"}


def expand_layouts(specs: list[DatasetSpec]) -> list[DatasetSpec]:
    """One entry for the authors' whole folder stands for every dataset in it."""
    expanded = []
    for spec in specs:
        expanded += authors.expand(spec) if layout_name(spec) == "psscreen" else [spec]
    if len({spec.name for spec in expanded}) < len(expanded):
        raise InputError("layout: psscreen brings a dataset whose name another entry has. Rename that entry.")
    return expanded


def sources_of(spec: DatasetSpec, split_tables: Path | None) -> list[Source]:
    if not spec.layout:
        return [Source(spec)]
    layout = layout_name(spec)
    if layout not in _LAYOUTS:
        raise InputError(f"unknown layout {spec.layout!r}. The layouts are {', '.join(_LAYOUTS)}.")
    if layout != "psscreen" and (spec.images or (spec.table and layout != "odir200x3")):
        raise InputError(f"layout: {layout} finds its own files under root:. Remove images: and table:, or layout:.")
    sources = _LAYOUTS[layout](Download(spec, split_tables))
    if spec.subset and layout != "psscreen":
        sources = [source for source in sources if source.spec.split and source.spec.split == read_split(spec.subset)]
    if not sources:
        part = f"the {spec.subset} part of " if spec.subset else ""
        raise InputError(f"{spec.root} does not hold {part}the {layout} download with its labels. See docs/layouts.md.")
    split = spec.split
    if not split and split_tables and layout in authors.RESPLIT:
        return [authors.with_their_split(source, layout, split_tables) for source in sources]
    only_training = {source.spec.split for source in sources} == {"train"} and not spec.subset and layout != "psscreen"
    if split or only_training:  # A download with only a training part gets the default split.
        return [replace(source, spec=source.spec.model_copy(update={"split": split})) for source in sources]
    return sources


def layout_name(spec: DatasetSpec) -> str:
    name = fold(spec.layout or "").replace("-", "_")
    return _ALIASES.get(name, name)
