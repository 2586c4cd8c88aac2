"""A photo as another camera might have taken it."""

import cv2
import numpy as np


def another_camera(pixels: np.ndarray, random: np.random.Generator, *, hazy: bool) -> np.ndarray:
    """Change the sharpness, tone, colour, lighting, resolution and compression of RGB in 0..1 (height, width, 3).

    Args:
        hazy: also blur and haze it, and cut off a side. Not for a whole eye, in which haze is the sign of cataract.
    """
    size, lit, chance = pixels.shape[1::-1], pixels.max(2, keepdims=True) > 0.04, random.random()
    if chance < 0.3:
        pixels = pixels + random.uniform(0.3, 1.5) * (pixels - cv2.GaussianBlur(pixels, (0, 0), 1.5))
    elif hazy and chance < 0.8:
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.5, 2.5) * size[0] / 112)
    pixels = cv2.pow(pixels.clip(0, 1), float(np.exp(random.uniform(-0.35, 0.35))))
    unevenness = random.normal(0, 0.08, (2, 2, 1)) if hazy else random.normal(0, 0.12, (4, 4, 1))
    gain = np.exp(unevenness + random.uniform(-0.22, 0.22, 3) + random.uniform(-0.3, 0.15))
    pixels = pixels * cv2.resize(gain.astype(np.float32), size)
    scale = 1.0
    if hazy:
        haze = random.uniform(0, 0.6) * (random.random() < 0.5)
        noise = random.normal(0, random.uniform(0, 0.006), lit.shape)
        pixels = ((1 - haze) * pixels + haze * pixels.mean((0, 1)) + noise) * lit * _within_edge(size, random)
    elif random.random() < 0.6:
        scale = random.uniform(0.5, 1)
    stored = cv2.resize(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8), None, None, scale, scale, cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", stored[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(random.uniform(40, 95))])[1]
    return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)), size).astype(np.float32) / 255


def _within_edge(size: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Three times in ten, the edge of the field comes into view."""
    across, down = np.meshgrid(*(np.linspace(-1, 1, side) for side in size))
    angle, reach = random.uniform(-0.5, 0.5), random.uniform(0.5, 1) if random.random() < 0.3 else np.inf
    return (random.choice([-1, 1]) * across * np.cos(angle) + down * np.sin(angle) < reach)[..., None]
