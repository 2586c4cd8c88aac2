"""The masks that a screening run writes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from monai_psscreen._text import fold
from monai_psscreen.data.folders import without_suffix
from monai_psscreen.errors import InputError, _some
from monai_psscreen.transforms.masks import is_predicted_mask

MASKS = "masks"


def name_masks(names: Sequence[str], output_dir: Path) -> dict[str, str]:
    """Each file's mask, as a path within ``output_dir``. It has the photo's stem, unless another photo does too."""
    stems = Counter(fold(without_suffix(name)) for name in names)
    masks = {
        name: f"{MASKS}/{without_suffix(name) if stems[fold(without_suffix(name))] == 1 else name}.png"
        for name in names
    }
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise InputError(
            f"Masks are named as their photos, so give these as paths within the folder: {_some(outside)}."
        )
    paths = (output_dir / mask for mask in masks.values())
    if foreign := [path for path in paths if path.exists() and not is_predicted_mask(path)]:
        raise InputError(f"The results would replace {_some(foreign)}. Choose another --output_dir.")
    return masks
