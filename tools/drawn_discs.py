"""Draw optic discs whose cups are known, and photograph them with any camera.

A cup shows in two ways, and each is drawn at any strength: it is paler than the rim, and vessels bend at its edge.
Lengths are in disc radii. The temple is to the right. Colours are logarithms of RGB, relative to the retina.
"""

from typing import NamedTuple

import cv2
import numpy as np

SIDE = 96

Random = np.random.Generator


class Outline(NamedTuple):
    """A closed curve, as its distance from a centre at each angle."""

    centre: complex
    reach: np.ndarray

    def relative(self, points: np.ndarray) -> np.ndarray:
        """0 at the centre, and 1 on the curve."""
        offsets = points - self.centre
        steps = np.rint(np.angle(offsets) / (2 * np.pi) * len(self.reach)).astype(int)
        return (np.abs(offsets) / self.reach[steps]).astype(np.float32)


_ANGLES = np.arange(360) * np.pi / 180


def _ellipse(random: Random, across: float, down: float, *, wobble: float) -> np.ndarray:
    reach = 1 / np.hypot(np.cos(_ANGLES) / across, np.sin(_ANGLES) / down)
    waves = sum(
        random.normal(0, wobble / order) * np.cos(order * _ANGLES + random.uniform(0, 7)) for order in (2, 3, 4)
    )
    return reach * (1 + waves)


def _outlines(random: Random) -> tuple[Outline, Outline]:
    width = random.uniform(0.84, 1.02) if random.random() < 0.85 else random.uniform(0.62, 0.9)
    disc = Outline(0j, _ellipse(random, width, 1, wobble=0.04))
    ratio = 0.12 + 0.83 * random.beta(1.5, 1.5)
    centre = complex(random.uniform(0, 0.45) * width, random.normal(0, 0.15)) * (1 - ratio)
    reach = _ellipse(random, ratio * width * random.normal(1.15 - 0.25 * ratio, 0.07), ratio, wobble=0.08)
    if ratio > 0.5 and random.random() < 0.3:  # a notch in the rim, at a pole
        pole = random.choice([-1, 1]) * random.uniform(1, 1.6)
        reach += random.uniform(0.05, 0.3) * np.exp(random.uniform(5, 14) * (np.cos(_ANGLES - pole) - 1))
    for _ in range(2):
        reach /= np.maximum(disc.relative(centre + reach * np.exp(1j * _ANGLES)) / 0.96, 1)
    return disc, Outline(centre, reach)


def _noise(random: Random, cells: int) -> np.ndarray:
    return cv2.resize(random.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def _inside(relative: np.ndarray, softness: float | np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh((1 - relative) / softness)


def _tint(random: Random, low: tuple[float, ...], high: tuple[float, ...]) -> np.ndarray:
    return random.uniform(low, high).astype(np.float32)


def _towards(colour: np.ndarray, other: np.ndarray, share: np.ndarray) -> np.ndarray:
    return colour + share[..., None].astype(np.float32) * (other - colour)


def _retina(random: Random, points: np.ndarray, disc: Outline, health: float) -> np.ndarray:
    """Choroidal vessels, the sheen of nerve fibres, and atrophy beside the disc."""
    from_disc, angle = disc.relative(points), np.angle(points)
    colour = sum(_noise(random, cells)[..., None] * _tint(random, (0,) * 3, (0.035,) * 3) for cells in (4, 9, 24))
    if random.random() < 0.35:
        streaks = np.exp(-4 * _noise(random, int(random.integers(7, 22))) ** 2)
        colour += streaks[..., None] * random.uniform(0.05, 0.3) * _tint(random, (0.8, 0.3, 0), (1.2, 0.8, 0.5))
    arcs = np.exp(2.5 * (np.cos(np.abs(angle) - random.uniform(1.1, 1.5)) - 1))
    fibres = 1 + 0.25 * np.interp(angle, np.linspace(-np.pi, np.pi, 70), random.normal(0, 1, 70))
    sheen = (0.3 + arcs) * fibres * np.exp(-(from_disc - 1).clip(0) / random.uniform(0.4, 1.5))
    glow = random.uniform(0, 0.3) * np.exp(-(from_disc - 1).clip(0) / random.uniform(0.15, 0.6))
    colour += glow[..., None] * _tint(random, (0.7, 0.7, 0.5), (1.2, 1.1, 1.1))
    colour += sheen[..., None] * random.uniform(0, 0.2 + 0.4 * health) * _tint(random, (0.3, 0.7, 0.7), (0.8, 1, 1.5))
    if random.random() < 0.6:
        side = random.normal(0, 0.5) if random.random() < 0.85 else random.uniform(-np.pi, np.pi)
        width = random.uniform(0.08, 0.5) if random.random() < 0.75 else random.uniform(0.4, 1.5)
        narrowness = random.uniform(0.3, 2) if random.random() < 0.65 else random.uniform(0, 0.4)  # or a halo
        crescent = np.exp(narrowness * (np.cos(angle - side) - 1)) - random.uniform(0, 0.3)
        relative = from_disc / (1 + width * crescent.clip(-0.1) * (1 + 0.15 * _noise(random, 10))).clip(0.5)
        bare = random.normal(0.25, 0.3) * _tint(random, (0.3, 0.9, 0.6), (1, 1.1, 1.6))
        mottling = random.uniform(0.1, 0.4) ** 2 * _noise(random, int(random.integers(12, 36)))[..., None]
        colour = _towards(colour, bare + mottling, _inside(relative, random.uniform(0.02, 0.1)))
        pigment = np.exp(-(((relative - 1) / 0.06) ** 2)) * _noise(random, 8).clip(0) * (crescent > 0.2)
        colour -= pigment[..., None] * random.uniform(0, 0.35)
    if random.random() < 0.4:  # a pale scleral ring, or a dark one of pigment
        ring = np.exp(-(((from_disc - 1.05) / random.uniform(0.04, 0.09)) ** 2))
        ring *= 1 - random.uniform(0.1, 0.5) * (1 - np.cos(angle))
        colour += ring[..., None] * random.uniform(-0.5, 0.5) * _tint(random, (0.5, 1, 1), (1, 1, 1.4))
    return colour


def _with_disc(colour: np.ndarray, random: Random, points: np.ndarray, disc: Outline, cup: Outline) -> np.ndarray:
    from_disc, from_cup, ratio = disc.relative(points), cup.relative(points), cup.reach.mean()
    temporal = points.real.clip(-1, 1).astype(np.float32)
    rim = random.uniform(0.2, 0.9) * _tint(random, (0.75, 0.5, 0.3), (1.2, 1.1, 1.1))
    if random.random() < 0.3:  # a pale rim, which is no cup
        rim += random.uniform(0, 0.4) * _tint(random, (0, 0.8, 0.8), (0.3, 1.1, 1.5))
    pallor = np.exp(random.uniform(-2.1, -0.2)) * _tint(random, (0.2, 0.9, 0.8), (0.6, 1.1, 1.6))
    pallor *= min(ratio / random.uniform(0.2, 0.5), 1)  # a small cup is shallow
    # The temporal rim of a healthy disc is pale too, and the floor of a cup is paler than its wall.
    paleness = random.uniform(0, 0.35) * temporal + 0.06 * _noise(random, 10)
    slope = random.uniform(0.04, 0.25) * (1 + random.uniform(0, 1) * temporal.clip(0))
    wall = random.uniform(0.35, 1)
    paleness += wall * _inside(from_cup * random.uniform(1, 1.1), slope * 0.5 / max(ratio, 0.3))
    floor = np.abs(points - cup.centre - ratio * complex(*random.normal(0, 0.18, 2))) / ratio
    floor = _inside(floor / random.uniform(0.4, 0.85), random.uniform(0.2, 0.6))
    paleness += (1 - wall) * floor * random.choice([1, -0.3], p=[0.9, 0.1])
    paleness -= random.uniform(0, 0.2) * ratio * floor * _noise(random, 36).clip(0)  # the pores of the lamina
    inner = (
        rim * (1 + random.uniform(-0.15, 0.3) * (0.7 - from_disc.clip(0, 1)))[..., None] + paleness[..., None] * pallor
    )
    blurred = random.uniform(0.02, 0.06) + random.uniform(0, 0.3) * (1 - ratio) * (1 - temporal) / 2
    return _towards(colour, inner, _inside(from_disc, blurred))


def _vessel(random: Random, start: complex, heading: float, cup: Outline, *, bend: float) -> np.ndarray:
    """A path outwards. It is pushed towards the nose within the cup, and bends where it climbs out."""
    along = np.linspace(0, 4.5, 70)
    winding = sum(random.normal(0, size) * np.sin(random.uniform(1, 2) * pace * along + random.uniform(0, 7))
                  for size, pace in ((0.2, 1), (0.22, 4)))  # fmt: skip
    headings = heading + winding - 0.12 * np.sin(heading) * along
    straight = start + np.cumsum(np.exp(1j * headings)) * along[1]
    within = _inside(cup.relative(straight), 0.07)
    headings += within * bend * np.sin(heading) * random.uniform(0.3, 1.2)
    headings += 4 * within * (1 - within) * random.normal(0, 0.9) * cup.reach.mean()
    return start + np.cumsum(np.exp(1j * headings)) * along[1]


def _vessel_tree(random: Random, cup: Outline) -> list[tuple[np.ndarray, float, float]]:
    """Each vessel's path, width and darkness."""
    ratio = cup.reach.mean()
    trunk = cup.centre - cup.reach[180] * random.uniform(0.15, 1) + complex(*random.normal(0, 0.05, 2))
    calibre, vessels = random.uniform(0.09, 0.17) * (1.1 - 0.25 * ratio), []
    for pole in (-1, 1):
        for width, darkness in ((calibre, 1.0), (0.75 * calibre, random.uniform(0.45, 0.8))):
            start = trunk + complex(*random.normal(0, 0.07, 2))
            path = _vessel(random, start, pole * random.normal(1.3, 0.22), cup, bend=ratio * random.uniform(0, 1))
            vessels.append((path, width, darkness))
            for _ in range(random.integers(1, 3) + (random.random() > ratio + 0.3)):
                start, heading = path[random.integers(0, 16)], pole * random.uniform(1.3, 3)
                vessels.append(
                    (_vessel(random, start, heading, cup, bend=0), width * random.uniform(0.4, 0.8), darkness)
                )
            if random.random() < 0.7:  # the fine vessels that cross the temporal rim
                start, heading = path[random.integers(0, 12)], pole * random.uniform(0, 0.8)
                vessels.append((_vessel(random, start, heading, cup, bend=0), width * random.uniform(0.15, 0.4), 0.6))
        if random.random() < 0.35:  # one that follows the cup's edge
            steps = pole * np.arange(170, random.integers(30, 90), -6)
            edge = cup.centre + cup.reach[steps] * np.exp(1j * _ANGLES[steps]) * random.uniform(0.85, 1.03)
            onwards = _vessel(random, edge[-1], pole * random.uniform(0.2, 1.2), cup, bend=0)
            vessels.append((np.concatenate([[trunk], edge, onwards]), calibre * random.uniform(0.25, 0.9), 0.8))
    return vessels


def draw_disc(random: Random, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Colours (side, side, 3), and the masks of disc and cup (side, side, 2). The view has a radius of 1."""
    centre = complex(*random.normal(0, random.choice([0.04, 0.12]), 2))
    turn = radius * np.exp(1j * random.normal(0, 0.2))
    steps = (np.arange(SIDE) + 0.5) * 2 / SIDE - 1
    points = (steps + 1j * steps[:, None] - centre) / turn
    disc, cup = _outlines(random)
    colour = _with_disc(_retina(random, points, disc, 1 - cup.reach.mean()), random, points, disc, cup)

    fine, blood = 3 * SIDE, np.zeros((3 * SIDE, 3 * SIDE), np.uint8)
    for path, width, darkness in sorted(_vessel_tree(random, cup), key=lambda vessel: vessel[2]):
        pixels = (path * turn + centre + 1 + 1j) * fine / 2
        line = np.stack([pixels.real, pixels.imag], 1).astype(np.int32)
        cv2.polylines(blood, [line], False, int(255 * darkness), max(round(width * radius * fine / 2), 1))
    masks = np.stack([_inside(outline.relative(points), 0.02) for outline in (disc, cup)], 2)
    cover = cv2.GaussianBlur(
        cv2.resize(blood, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / np.float32(255), (0, 0), 0.6
    )
    cover *= 1 - random.uniform(0, 0.7) * masks[..., 1] * (1 + 0.3 * _noise(random, 8))  # out of focus in the depth
    red = random.uniform(0.25, 0.8) * _tint(random, (-0.6, -1.1, -0.9), (-0.15, -0.9, -0.4))
    seen_through = colour * _tint(random, (0.5, 0.2, 0.2), (0.9, 0.6, 0.6))
    return _towards(colour, seen_through + red, cover).astype(np.float32), masks


def photograph(colour: np.ndarray, random: Random, side: int) -> np.ndarray:
    """RGB in 0..1 (side, side, 3), through a camera's lighting, haze, focus, exposure and compression."""
    lighting = cv2.resize(random.normal(0, random.uniform(0, 0.2), (3, 3)).astype(np.float32), (SIDE, SIDE))
    pixels = np.exp(colour * np.float32(random.uniform(0.6, 1.4)) + lighting[..., None])
    green = random.uniform(0.3, 0.85)
    pixels *= np.float32([1, green, green * random.uniform(0.15, 1)])
    if random.random() < 0.5:
        pixels += pixels[..., 0].mean() * random.uniform(0, 0.6) * _tint(random, (0.7, 0.4, 0.2), (1, 0.8, 0.8))
    pixels = cv2.GaussianBlur(pixels, (0, 0), np.exp(random.uniform(-1, 0.9)))
    if random.random() < 0.5:  # light scatters in the eye
        pixels += random.uniform(0, 0.5) * (cv2.blur(pixels, (15, 15)) - pixels)
    elif random.random() < 0.3:  # the camera sharpens
        pixels += random.uniform(0, 1) * (pixels - cv2.GaussianBlur(pixels, (0, 0), random.uniform(1, 3)))
    pixels *= (random.uniform(0.35, 1.1) if random.random() < 0.65 else random.uniform(1, 1.6)) / pixels[..., 0].max()
    if random.random() < 0.5:  # highlights roll off instead of clipping
        pixels = 1.15 * pixels / (1 + pixels**4) ** 0.25
    if random.random() < 0.15:  # the edge of the field
        outside = np.linspace(-1, 1, SIDE) * random.choice([-1, 1]) + 0.12 * np.linspace(-1, 1, SIDE)[:, None] ** 2
        pixels *= (outside < random.uniform(0.5, 1))[..., None]
    stored_side = int(random.uniform(44, SIDE))
    pixels = cv2.resize(pixels, (stored_side, stored_side), interpolation=cv2.INTER_AREA)
    pixels += random.uniform(0, 0.008) * random.standard_normal(pixels.shape[:2], np.float32)[..., None]
    stored = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    encoded = cv2.imencode(".jpg", stored[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(random.uniform(65, 100))])[1]
    return cv2.resize(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), (side, side)).astype(np.float32) / 255
