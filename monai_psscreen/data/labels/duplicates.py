"""Finding photos that were resized and saved again: a perceptual hash proposes pairs, and their detail decides."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

_MAX_DISTANCE = 12
_NEIGHBOURS = 16
_MIN_CORRELATION = 0.7


class Signature(NamedTuple):
    """What two uncropped photos are compared by.

    Args:
        bits: which of the 16 x 16 lowest frequencies lie above their median, as 32 bytes.
        detail: the vessels and spots. It leaves out the aperture, which decides the bits of a dim or hazy photo.
    """

    bits: np.ndarray
    detail: np.ndarray


def signature_of(pixels: np.ndarray) -> Signature:
    grey = np.asarray(Image.fromarray(pixels).convert("L").convert("F").resize((64, 64), Image.Resampling.LANCZOS))
    spectrum = cv2.dct(grey)[:16, :16]
    inside = cv2.erode((grey > np.percentile(grey, 90) / 4).astype(np.uint8), np.ones((7, 7), np.uint8))
    detail = (cv2.GaussianBlur(grey, (3, 3), 0) - cv2.GaussianBlur(grey, (5, 5), 2))[::2, ::2] * inside[::2, ::2]
    detail = np.sign(detail) * np.sqrt(np.abs(detail))  # The root keeps the optic disc from outweighing all else.
    unit = detail.ravel() / max(float(np.linalg.norm(detail)), 1e-6)
    return Signature(np.packbits(spectrum > np.median(spectrum)), unit.astype(np.float16))


def copies(signatures: Sequence[Signature]) -> list[tuple[int, int]]:
    """The pairs that show the same photo."""
    hashes = np.array([signature.bits for signature in signatures], np.uint8).reshape(-1, 32)
    details = np.array([signature.detail for signature in signatures], np.float32)
    proposed = set(similar_pairs(hashes))
    return [(first, second) for first, second in proposed if details[first] @ details[second] >= _MIN_CORRELATION]


def similar_pairs(hashes: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of rows of (photos, 32) that differ in at most 12 bits. A pair may come more than once.

    Cut into 13 pieces, two such hashes agree in at least one. So the hashes are sorted with each piece in front in
    turn, and each is compared with the 16 after it. That finds every pair unless more than 17 hashes share a piece,
    and in such a crowd it still finds the closest.
    """
    words = np.ascontiguousarray(hashes).view(np.uint64)
    bits = np.unpackbits(hashes, axis=1)
    pieces = _MAX_DISTANCE + 1
    for piece in range(pieces):
        # The pieces are interleaved, because all eyes agree in the lowest frequencies.
        columns = np.argsort((np.arange(bits.shape[1]) - piece) % pieces, kind="stable")
        order = np.lexsort(np.packbits(bits[:, columns], axis=1).T[::-1])
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.stack([order[:-step], order[step:]], axis=1)
            close = np.bitwise_count(words[pairs[:, 0]] ^ words[pairs[:, 1]]).sum(1) <= _MAX_DISTANCE
            yield from map(tuple, np.sort(pairs[close]).tolist())
