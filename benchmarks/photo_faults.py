"""Faults of photography, imitated on a prepared fundus photo. Each takes RGB pixels and a random generator."""

import cv2
import numpy as np

from monai_psscreen.transforms.disc import find_disc

Random = np.random.Generator
# Places and lengths are in units of half the photo's side, from its centre.
DISC_TO_MACULA = 0.7


def grid(pixels: np.ndarray) -> list[np.ndarray]:
    return list(np.meshgrid(*[np.linspace(-1, 1, len(pixels), dtype=np.float32)] * 2))


def near_macula(pixels: np.ndarray, random: Random) -> tuple[float, float]:
    """The macula lies beside a disc that is off centre. Otherwise its side is unknown, and the centre stands in."""
    disc = find_disc(pixels)
    x, y = 0.0, 0.0
    if abs(disc.x) > 0.35:
        x, y = disc.x - np.sign(disc.x) * DISC_TO_MACULA, disc.y / 2
    return x + random.normal(0, 0.08), y + random.normal(0, 0.08)


def patch(pixels: np.ndarray, centre: tuple[float, float], radius: float, random: Random) -> np.ndarray:
    """A tilted oval in 0..1 with an uneven outline, whose edge is anything from Gaussian to hard."""
    across, down = grid(pixels)
    offset = (across - centre[0] + 1j * (down - centre[1])) * np.exp(1j * random.uniform(0, np.pi))
    stretch = random.uniform(1, 1.4)
    distance = np.hypot(offset.real / stretch, offset.imag * stretch) / radius
    distance *= 1 + random.uniform(0, 0.15) * np.sin(random.integers(3, 6) * np.angle(offset))
    return np.exp(-(distance ** random.choice([2, 4, 8, 30])))


def veiled(pixels: np.ndarray, opacity: np.ndarray | float, colour: np.ndarray) -> np.ndarray:
    opacity = (opacity * (pixels.max(2) > 12))[..., None]
    return (pixels * (1 - opacity) + opacity * colour).clip(0, 255).astype(np.uint8)


def flash_colour(random: Random) -> np.ndarray:
    white, cream, yellow, blue, pink = (
        (255, 255, 255),
        (255, 240, 220),
        (255, 235, 160),
        (205, 225, 255),
        (255, 205, 190),
    )
    return random.choice([white, cream, yellow, blue, pink]) * random.uniform(0.85, 1)


def haze_colour(pixels: np.ndarray, random: Random) -> np.ndarray:
    """Between grey and the retina's own colour."""
    retina = np.median(pixels[pixels.max(2) > 12], axis=0)
    grey = np.array([1, 0.95, 0.87]) * random.uniform(150, 230)
    return grey + random.uniform(0, 0.6) * (retina - grey)


def glare(pixels: np.ndarray, random: Random) -> np.ndarray:
    shape = patch(pixels, near_macula(pixels, random), random.uniform(0.3, 0.75), random)
    return veiled(pixels, random.uniform(0.85, 1) * shape, flash_colour(random))


def small_glare(pixels: np.ndarray, random: Random) -> np.ndarray:
    shape = patch(pixels, near_macula(pixels, random), random.uniform(0.15, 0.3), random)
    return veiled(pixels, random.uniform(0.85, 1) * shape, flash_colour(random))


def faint_glare(pixels: np.ndarray, random: Random) -> np.ndarray:
    shape = patch(pixels, near_macula(pixels, random), random.uniform(0.3, 0.75), random)
    return veiled(pixels, random.uniform(0.4, 0.85) * shape, flash_colour(random))


def macular_haze(pixels: np.ndarray, random: Random) -> np.ndarray:
    shape = patch(pixels, near_macula(pixels, random), random.uniform(0.4, 0.9), random)
    scattered = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.002, 0.02) * len(pixels))
    return veiled(veiled(pixels, shape, scattered), random.uniform(0.6, 0.9) * shape, haze_colour(pixels, random))


def haze(pixels: np.ndarray, random: Random) -> np.ndarray:
    scattered = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.001, 0.008) * len(pixels))
    return veiled(veiled(pixels, 1.0, scattered), random.uniform(0.65, 0.9), haze_colour(pixels, random))


def blur(pixels: np.ndarray, random: Random) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.008, 0.025) * len(pixels))


def motion_blur(pixels: np.ndarray, random: Random) -> np.ndarray:
    length = round(random.uniform(0.04, 0.1) * len(pixels)) | 1
    line = np.zeros((length, length), np.float32)
    line[length // 2] = 1
    turn = cv2.getRotationMatrix2D((length // 2, length // 2), random.uniform(0, 180), 1)
    line = cv2.warpAffine(line, turn, line.shape)
    return cv2.filter2D(pixels, -1, line / line.sum())


def periphery(pixels: np.ndarray, random: Random) -> np.ndarray:
    """A round part of the photo, enlarged, that lies above or below the disc and the macula."""
    across, down = grid(pixels)
    disc = find_disc(pixels)
    radius = random.uniform(0.25, 0.33)
    x = -np.sign(disc.x) * random.uniform(0.2, 0.45)
    y = -np.sign(disc.y) * 0.48
    columns, rows = ((x + radius * across + 1) * len(pixels) / 2, (y + radius * down + 1) * len(pixels) / 2)
    part = cv2.remap(pixels, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_CUBIC)
    return part * (np.hypot(across, down) < 1)[..., None]


def disc_in_shadow(pixels: np.ndarray, random: Random) -> np.ndarray:
    disc = find_disc(pixels)
    shape = patch(pixels, (disc.x, disc.y), random.uniform(0.3, 0.6), random)
    return veiled(pixels, random.uniform(0.85, 1) * shape, np.zeros(3))


def another_view(pixels: np.ndarray, random: Random) -> np.ndarray:
    """The same eye, shifted, turned and lit a little differently."""
    move = cv2.getRotationMatrix2D((len(pixels) / 2,) * 2, random.uniform(-3, 3), 1)
    move[:, 2] += random.uniform(-0.03, 0.03, 2) * len(pixels)
    return (cv2.warpAffine(pixels, move, pixels.shape[:2]) * random.uniform(0.8, 1)).astype(np.uint8)


def round_pair(pixels: np.ndarray, random: Random) -> np.ndarray:
    gap = np.zeros((len(pixels), int(random.choice([0, 0.02, 0.2]) * len(pixels)), 3), np.uint8)
    return np.hstack([pixels, gap, another_view(pixels, random)])


def oblong_pair(pixels: np.ndarray, random: Random) -> np.ndarray:
    top, left = (round(random.uniform(0.17, most) * len(pixels)) for most in (0.22, 0.33))
    first, second = (view[top:-top, left:-left] for view in (pixels, another_view(pixels, random)))
    gap = np.zeros((len(first), int(random.choice([0, 0, 0.02]) * len(pixels)), 3), np.uint8)
    return np.hstack([first, gap, second])


def montage(pixels: np.ndarray, random: Random) -> np.ndarray:
    """A grid of views, some of them mirrored so that they differ."""
    rows, columns = random.choice([(2, 1), (1, 3), (2, 2), (2, 2), (2, 3), (3, 3)])
    views = [another_view(pixels, random)[:: random.choice([-1, 1]), :: random.choice([-1, 1])] for _ in range(9)]
    return np.vstack([np.hstack(views[3 * row : 3 * row + columns]) for row in range(rows)])


FAULTS = (
    glare,
    small_glare,
    faint_glare,
    macular_haze,
    haze,
    blur,
    motion_blur,
    periphery,
    disc_in_shadow,
    round_pair,
    oblong_pair,
    montage,
)
