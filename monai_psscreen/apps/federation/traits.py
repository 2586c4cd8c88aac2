"""What all clinics must have in common, as a few numbers. A job carries this file to FLARE's server."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Traits = Mapping[str, Any]


def describe_start(weights: Iterable[np.ndarray], settings: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A digest of each setting, and one random projection of each tensor.

    A hash of the weights would not do: text embeddings and seeded weights differ in their last bits between processors.
    """
    traits = {}
    for name, value in settings.items():
        digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
        traits[name] = np.array(list(digest[:8]), np.float64)
    direction = np.random.RandomState(0).standard_normal(10007)  # Only this generator is the same in every NumPy.
    flat = (each.ravel().astype(np.float64) for each in weights)
    projections = [each @ np.resize(direction, each.size) / max(float(np.linalg.norm(each)), 1) for each in flat]
    return traits | {"starting weights": np.array(projections)}


def disagreement(first: Traits, second: Traits) -> str | None:
    """How two clinics differ, as the end of a sentence; None if their weights may be averaged."""

    def agree(name: str) -> bool:
        if name not in first or name not in second or np.shape(first[name]) != np.shape(second[name]):
            return False
        return np.allclose(first[name], second[name], rtol=0, atol=1e-3)

    names = [name for name in {**first, **second} if not agree(name)]
    if not names:
        return None
    return (
        f"differ in {', '.join(names)}. Give every clinic the same configs, and the same seed, pretrained, finetune "
        "and text_encoder."
    )
