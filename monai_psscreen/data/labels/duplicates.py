"""Finding photos that were resized and saved again, by a 256-bit perceptual hash."""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

HASH_BYTES = 32
_MAX_DISTANCE = 12


def perceptual_hash(pixels: np.ndarray) -> np.ndarray:
    """Which of the 16 x 16 lowest frequencies of the uncropped photo lie above their median, as 32 bytes."""
    grey = Image.fromarray(pixels).convert("L").resize((64, 64), Image.Resampling.LANCZOS)
    spectrum = cv2.dct(np.asarray(grey, np.float32))[:16, :16]
    return np.packbits(spectrum > np.median(spectrum))


def similar_pairs(hashes: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of rows of (photos, 32) that differ in at most 12 bits. A pair may come more than once.

    Cut into 13 pieces, two such hashes agree in at least one. Only hashes that do are compared, which spares
    comparing every pair.
    """
    words = np.ascontiguousarray(hashes).view(np.uint64)
    bits = np.unpackbits(hashes, axis=1)
    pieces = _MAX_DISTANCE + 1
    for piece in range(pieces):
        chosen = bits[:, piece::pieces]  # interleaved, because all eyes agree in the lowest frequencies
        keys = chosen @ (1 << np.arange(chosen.shape[1], dtype=np.int32))
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        # Compare each hash with the one `step` places on, for as long as any such pair shares its key.
        first, step = np.arange(len(keys)), 1
        while len(first := first[first + step < len(keys)]):
            first = first[keys[first] == keys[first + step]]
            left, right = order[first], order[first + step]
            close = np.bitwise_count(words[left] ^ words[right]).sum(1) <= _MAX_DISTANCE
            yield from zip(left[close].tolist(), right[close].tolist(), strict=True)
            step += 1
