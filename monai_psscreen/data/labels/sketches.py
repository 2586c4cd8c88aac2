"""Sketches: perceptual hashes of an eye, which change little when its photo is resized, mirrored or turned.

The eye's fine detail is read along rings around its centre. Turning the photo shifts the phases of all rings alike, and
mirroring negates them, so the real part of the cross-spectrum of two rings changes with neither. Each bit is the sign
of a random sum of those numbers. Two sketches of unrelated eyes therefore differ in about half of their bits.

A hazy photo has too little detail for that once it is reduced, so one more sketch takes the photo as it lies.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from monai_psscreen.data.labels.records import Record
from monai_psscreen.transforms.readers.reading import PhotoError, noted_doubts, read_reduced
from monai_psscreen.utils.threads import map_in_threads

# Models keep the sketches of their training photos, so what this file computes must stay as it is.
SKETCH_BYTES = 64
_MIN_SIDE = 64  # A smaller picture shows no vessels.
_SIDE = 128
_RADIUS = 48
_RINGS = np.linspace(0.15, 0.88, 20)[:, None] * np.exp(2j * np.pi * np.arange(128) / 128) * _RADIUS
_RING_POINTS = (np.stack([_RINGS.real, _RINGS.imag], axis=-1) + _RADIUS).astype(np.float32)
_RING_PAIRS = np.triu_indices(len(_RINGS), 2)  # Neighbouring rings are alike in every eye.
_FREQUENCIES = slice(3, 30)  # The lower ones are the lighting.
_MIN_DETAIL = 0.2
# Unlike a seeded generator, a hash gives the same numbers in every version of NumPy.
_RANDOM = np.frombuffer(hashlib.shake_128().digest(10_000), "<u2")

_CACHE = "sketches-1.txt"
_CACHE_LINE = re.compile(rf"^([0-9a-f]{{64}})((?: [0-9a-f]{{{2 * SKETCH_BYTES}}})*);$", re.MULTILINE)


def add_sketches(records: Sequence[Record], cache_dir: Path | None) -> None:
    """Give each record its sketches. A photo that cannot be read gets none, and is reported where it is used."""
    known = _read_cache(cache_dir / _CACHE) if cache_dir else {}
    unknown = list({r.fingerprint: r for r in records if r.fingerprint and r.fingerprint not in known}.values())
    results = map_in_threads(lambda record: _of_file(record.path, record.fingerprint), unknown)
    shown = tqdm(results, "Looking for copies", len(unknown), leave=False, unit="photo", disable=None, delay=1)
    new = {record.fingerprint: found for record, found in zip(unknown, shown, strict=True) if found is not None}
    if cache_dir and new:
        _extend_cache(cache_dir / _CACHE, new)
    known |= new
    for record in records:
        record.sketches = known.get(record.fingerprint, ())


def _read_cache(path: Path) -> dict[str, tuple[bytes, ...]]:
    """A line that was cut short is passed over, and so computed again."""
    lines = _CACHE_LINE.findall(path.read_text("ascii", errors="replace")) if path.is_file() else []
    return {fingerprint: tuple(map(bytes.fromhex, sketches.split())) for fingerprint, sketches in lines}


def _extend_cache(path: Path, new: dict[str, tuple[bytes, ...]]) -> None:
    lines = [" ".join([fingerprint, *map(bytes.hex, sketches)]) + ";\n" for fingerprint, sketches in new.items()]
    with suppress(OSError):  # A bundle that cannot be written to can still be evaluated.
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            file.writelines(lines)


@lru_cache(maxsize=100_000)
def _of_file(path: Path, fingerprint: str) -> tuple[bytes, ...] | None:
    """The fingerprint is only for ``lru_cache``, which would otherwise overlook an edited file."""
    try:
        with noted_doubts():
            return sketches_of(read_reduced(path, min_side=_SIDE)[0])
    except PhotoError:
        return None


def sketches_of(pixels: np.ndarray) -> tuple[bytes, ...]:
    """Up to three; none for a photo that is too small or too blank to tell from others."""
    size = np.array(pixels.shape[1::-1])
    if size.min() < _MIN_SIDE:
        return ()
    pixels = cv2.resize(pixels, np.ceil(size * _SIDE / size.max()).astype(int).tolist(), interpolation=cv2.INTER_AREA)
    lit = _lit(pixels)
    regions, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = [region for region in regions if cv2.contourArea(region) >= 400]  # A burnt-in label is smaller.
    if not pieces:
        return ()
    hull = cv2.convexHull(np.concatenate(pieces))
    inside = cv2.fillConvexPoly(np.zeros_like(lit), hull, (1,))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    details = [_detail_on_rings(grey, inside, centre, axes) for centre, axes in _outlines(hull)]
    spectra = [_spectra(detail) for detail in details if not _is_blank(detail)]
    return (*map(_turnable_hash, spectra), _upright_hash(spectra[0], grey)) if spectra else ()


def _lit(pixels: np.ndarray) -> np.ndarray:
    """1 for the eye, and 0 for its black or white surround."""
    red, green, blue = cv2.split(pixels)
    brightest = cv2.max(cv2.max(red, green), blue) * (cv2.min(cv2.min(red, green), blue) <= 235)
    lit = (brightest > max(np.percentile(brightest[::2, ::2], 90) / 6, 4)).astype(np.uint8)
    square = np.ones((5, 5), np.uint8)
    return cv2.morphologyEx(lit, cv2.MORPH_OPEN, square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def _outlines(hull: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Centres and axes. The ellipse follows an eye that was squashed, and the circle one that lost an edge."""
    moments = {name: value / cv2.contourArea(hull) for name, value in cv2.moments(hull).items()}
    variances, directions = np.linalg.eigh([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    ellipse = np.array([moments["m10"], moments["m01"]]), 2 * (directions * np.sqrt(variances)) @ directions.T
    centre, radius = cv2.minEnclosingCircle(hull)
    return [ellipse, (np.array(centre), radius * np.eye(2))]


def _detail_on_rings(grey: np.ndarray, inside: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Vessels and spots as (rings, angles), with even contrast, so that the optic disc does not outweigh all else."""
    matrix, size = np.column_stack([axes / _RADIUS, centre - axes.sum(1)]), (2 * _RADIUS + 1,) * 2
    grey, inside = (
        cv2.warpAffine(each, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP) for each in (grey, inside)
    )
    inside = cv2.erode(inside, np.ones((5, 5), np.uint8)).astype(np.float32)

    def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
        # The surround is left out, because its edge is the same in all photos of a camera.
        return cv2.GaussianBlur(values * inside, (0, 0), sigma) / (cv2.GaussianBlur(inside, (0, 0), sigma) + 1e-6)

    detail = (blurred(grey, 1.4) - blurred(grey, 3.5)) * inside
    detail /= np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 3)) + 0.3
    return cv2.remap(detail, _RING_POINTS[..., 0], _RING_POINTS[..., 1], cv2.INTER_LINEAR)


def _is_blank(detail: np.ndarray) -> bool:
    """Two mostly blank pictures would match as soon as each had a spot at the same distance from its centre."""
    return bool(np.median(np.abs(detail - np.median(detail, axis=1, keepdims=True))) < _MIN_DETAIL)


def _spectra(detail: np.ndarray) -> np.ndarray:
    spectra = np.fft.rfft(detail)[:, _FREQUENCIES]
    return spectra / (np.mean(np.abs(spectra) ** 2, axis=0) ** 0.25 + 1e-6)  # This evens out the frequencies halfway.


def _turnable_hash(spectra: np.ndarray) -> bytes:
    inner, outer = _RING_PAIRS
    return _signs_of_sums((spectra[inner] * spectra[outer].conj()).real, 8 * SKETCH_BYTES)


def _upright_hash(spectra: np.ndarray, grey: np.ndarray) -> bytes:
    """Partly of the detail, and partly of the whole picture's 16 x 16 lowest frequencies, as in pHash."""
    coarse = cv2.dct(cv2.resize(grey, (64, 64), interpolation=cv2.INTER_AREA))[:16, :16].ravel()
    bits = coarse > np.median(coarse)
    # Eyes from one camera agree in most of those bits. The parity of three differs much more often.
    parities = (bits ^ np.roll(bits, 85) ^ np.roll(bits, 171))[:192]
    return np.packbits(parities).tobytes() + _signs_of_sums(np.stack([spectra.real, spectra.imag]), 320)


def _signs_of_sums(values: np.ndarray, bits: int) -> bytes:
    random = _RANDOM[: values.size]
    return np.packbits(np.bincount(random % bits, values.ravel() * np.where(random >> 15, 1, -1), bits) > 0).tobytes()
