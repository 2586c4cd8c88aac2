"""The licence of a packed model's weights, as its ``LICENSE`` and the Hugging Face hub state it."""

import re
from pathlib import Path

from monai_psscreen.errors import InputError
from monai_psscreen.model_info import Origin
from monai_psscreen.utils.files import write_text

APACHE = "Apache-2.0"
OF_THE_DATA = "the terms of their training data"

_CREATIVE_COMMONS = r"cc-(by(?:-nc)?(?:-sa|-nd)?)-4\.0"
_OTHERS_ON_THE_HUB = ("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "gpl-3.0", "openrail")


def weights_licence(origin: Origin, given: str | None) -> str:
    """Weights keep the licence of those that they derive from. None is presumed where the data has terms."""
    lineage = list(origin.lineage())
    inherited = next(filter(None, (each.weights_licence for each in lineage)), None)
    if inherited not in (None, OF_THE_DATA):
        if given and _short_name(given) != _short_name(inherited):
            raise InputError(f"--licence: these weights are, or derive from, weights under {inherited}. Leave it out.")
        return inherited
    if given:
        return APACHE if _short_name(given) == _short_name(APACHE) else given
    is_imported = not all(each.datasets for each in lineage)
    has_terms = any(dataset.licence for each in lineage for dataset in each.datasets.values())
    return OF_THE_DATA if is_imported or has_terms else APACHE


def write_licence(folder: Path, licence: str) -> None:
    """MONAI tells the hub whichever licence it finds in ``LICENSE``, so that of the code has to make way."""
    if licence == APACHE:
        return
    (folder / "LICENSE").replace(folder / "docs" / "code_license.txt")
    lines = [f"The weights in models/ are under {licence}."]
    creative_commons = re.fullmatch(_CREATIVE_COMMONS, _short_name(licence))
    if creative_commons:
        lines.append(f"Its text is at https://creativecommons.org/licenses/{creative_commons[1]}/4.0/legalcode")
    lines.append("docs/data_license.txt names the training data and its terms.")
    lines.append("The configs and scripts are under the licence in docs/code_license.txt.")
    write_text(folder / "LICENSE", "\n".join(lines) + "\n")


def hub_fields(licence: str) -> dict[str, str]:
    """For the head of a model card. The hub refuses a ``license`` that is not on its list."""
    name = _short_name(licence)
    if name in _OTHERS_ON_THE_HUB or re.fullmatch(_CREATIVE_COMMONS, name):
        return {"license": name}
    return {"license": "other", "license_name": name or "other", "license_link": "LICENSE"}


def _short_name(licence: str) -> str:
    return "-".join(re.findall(r"[a-z0-9.]+", licence.lower()))
