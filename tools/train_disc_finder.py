"""Train the weights of ``DiscFinder`` from folders of fundus photos, which need no labels.

    python tools/train_disc_finder.py HYGD/images --output monai_psscreen/networks/meters/disc_finder.pt

All disc positions are model-labelled: a classical finder labels the photos that it is sure of, and part of the way
through training the network labels the rest. Other cameras, lesions and photos without a disc are imitated.
The weights that ship saw only HYGD and drawn photos; mind the licence of whatever you add.
"""

import argparse
from collections import deque
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from fixed_training import start_training
from torch import Tensor
from torch.nn import functional as F

from monai_psscreen.data.synthetic import Camera, draw_findings, draw_fundus
from monai_psscreen.networks.meters.finder import DiscFinder, local_contrast
from monai_psscreen.transforms.preparation import prepare_photo

SIDE = 128  # what the network sees
SOURCE_SIDE = 192
FRESH = 16  # photos augmented in each step
X, Y = np.meshgrid(*[(np.arange(SIDE, dtype=np.float32) + 0.5) * 2 / SIDE - 1] * 2)
RADIUS = np.hypot(X, Y)

Random = np.random.Generator


class Example(NamedTuple):
    """Pixels (3, side, side) in 0..1, and the disc's x, y in -1..1: NaN if there is none."""

    pixels: np.ndarray
    centre: np.ndarray


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def blur_within(values: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    return blur(values * mask, sigma) / (blur(mask, sigma) + 1e-6)


def eye_mask(photo: np.ndarray) -> np.ndarray:
    brightest = photo.max(2)
    lit = (brightest > max(6, 0.12 * np.percentile(brightest, 90))).astype(np.uint8)
    return cv2.erode(lit, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)), borderValue=0).astype(np.float32)


def classical_centre(photo: np.ndarray) -> np.ndarray:
    """The best bright circle with upright vessels in it; NaN unless it clearly beats the second best."""
    photo = cv2.resize(photo, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    mask = eye_mask(photo)
    green, light = (
        np.where(mask > 0, values, blur_within(values, mask, 2))
        for values in (np.log(photo[..., 1] + 10), np.log(photo[..., :2].mean(2) + 10))
    )
    light = blur(cv2.morphologyEx(light, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))), 0.8)
    slopes = np.stack([cv2.Sobel(light, -1, 1, 0), cv2.Sobel(light, -1, 0, 1)]) * mask
    steepness = np.hypot(*slopes)
    slopes /= steepness + np.percentile(steepness, 85) + 1e-3  # a whole faint outline beats part of a strong one

    offsets = np.stack(np.meshgrid(*[np.arange(-15, 16, dtype=np.float32)] * 2))
    distance = np.hypot(*offsets) + 1e-6
    circle = np.zeros_like(light)
    for radius in (6.5, 8, 9.5, 11.5):
        ring = np.exp(-(((distance - radius) / 1.3) ** 2))
        inwards = -offsets / distance * ring / ring.sum()
        fit = sum(cv2.filter2D(slopes[axis], -1, inwards[axis], borderType=cv2.BORDER_CONSTANT) for axis in (0, 1))
        circle = np.maximum(circle, fit)
    vessels = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, np.ones((1, 5), np.uint8))
    score = circle**2 * blur_within(vessels, mask, 6) * mask

    away = np.hypot(X - X.flat[score.argmax()], Y - Y.flat[score.argmax()])
    if score[away > 0.25].max() >= 0.35 * score.max():
        return np.full(2, np.nan)
    weights = (circle * (away < 0.08)) ** 8
    return np.array([(weights * X).sum(), (weights * Y).sum()]) / weights.sum()


def network_centres(finder: DiscFinder, photos: np.ndarray) -> np.ndarray:
    """The mean over four mirror images; NaN unless they are confident and agree."""
    labels = []
    signs = torch.tensor([[1, 1], [-1, 1], [1, -1], [-1, -1]])
    for photo in photos:
        image = torch.from_numpy(photo).permute(2, 0, 1) / 255
        with torch.no_grad():
            centres, confidence = finder(torch.stack([image, image.flip(2), image.flip(1), image.flip(1, 2)]))
        centres = centres * signs
        sure = confidence.mean() > 0.5 and centres.std(0).max() < 0.04
        labels.append(centres.mean(0).numpy() if sure else np.full(2, np.nan))
    return np.array(labels)


def without_border(photo: np.ndarray) -> np.ndarray:
    """Continue the eye into the black, so that it can be moved without its old outline giving the disc away."""
    mask = eye_mask(photo) * (cv2.resize(RADIUS, photo.shape[:2]) < 0.95)
    planes = photo.transpose(2, 0, 1).astype(np.float32) / 255
    filled = np.stack([np.full_like(mask, np.average(plane, weights=mask + 1e-9)) for plane in planes])
    for sigma in (12, 3):
        weight = np.minimum(20 * blur(mask, sigma), 1)
        filled += weight * (np.stack([blur_within(plane, mask, sigma) for plane in planes]) - filled)
    return np.ascontiguousarray(np.where(mask > 0, planes, filled))


def drawn_example(seed: int) -> Example:
    random = np.random.default_rng([1, seed])
    camera = Camera(tuple(random.uniform((120, 60, 20), (215, 130, 100))), (256, 256))
    photo, _ = draw_fundus(draw_findings(random), camera, np.random.default_rng([2, seed]))
    # Only glaucoma reports where the disc is, and the same seed puts it in the same place.
    disc = draw_fundus({**draw_findings(random), "glaucoma": 1}, camera, np.random.default_rng([2, seed]))[1][
        "glaucoma"
    ]
    photo = cv2.resize(photo, (SOURCE_SIDE, SOURCE_SIDE), interpolation=cv2.INTER_AREA)
    return Example(without_border(photo), (np.array([disc.x, disc.y]) + 0.5) / 128 - 1)


def field(random: Random, cells: int) -> np.ndarray:
    """Smooth noise of about unit strength."""
    return cv2.resize(random.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def distance_to(point: np.ndarray) -> np.ndarray:
    return np.sqrt((X - float(point[0])) ** 2 + (Y - float(point[1])) ** 2)


def patch(distance: np.ndarray, radius: float, softness: float) -> np.ndarray:
    return ((radius - distance) / softness + 0.5).clip(0, 1)


def colour(random: Random, low: tuple[float, ...], high: tuple[float, ...]) -> np.ndarray:
    return random.uniform(low, high, 3).astype(np.float32)[:, None, None]


def direction(random: Random) -> np.ndarray:
    angle = random.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def reframe(example: Example, random: Random, *, lose_disc: bool) -> tuple[Example, float]:
    """Turn, mirror, zoom and move the eye. Also return about how large the disc's radius has become."""
    zoom = random.uniform(0.9, 1.25) if random.random() < 0.65 else random.uniform(0.65, 2.0)
    angle = random.normal(0, 0.2) if random.random() < 0.9 else random.uniform(0, np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = zoom * turn * random.choice([-1, 1], 2) * random.uniform(0.92, 1.08, 2)
    centre = linear @ example.centre + random.normal(0, 0.05, 2)
    if lose_disc:
        centre *= random.uniform(1.05 + 0.16 * zoom, 1.5) / np.hypot(*centre)
    elif random.random() < 0.35 or np.hypot(*centre) > 0.95:
        centre = direction(random) * random.random() ** 0.5 * (0.97, 0.75)
    shift = centre - linear @ example.centre
    linear = linear * SIDE / SOURCE_SIDE
    matrix = np.column_stack([linear, (shift + 1) * SIDE / 2 - 0.5 - linear.sum(1) * (SOURCE_SIDE - 1) / 2])
    planes = [cv2.warpAffine(plane, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE) for plane in example.pixels]
    return Example(np.stack(planes), centre), 0.135 * zoom


def vary_eye(pixels: np.ndarray, centre: np.ndarray, radius: float, random: Random) -> np.ndarray:
    """Other discs and vessels, and what is mistaken for a disc: atrophy, exudates and scars."""
    from_disc = distance_to(centre)
    outside = 1 - patch(from_disc, radius, 0.03)
    if random.random() < 0.5:  # stronger vessels
        closed = cv2.morphologyEx(pixels[1], cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        pixels *= 1 + (pixels[1] / (closed + 1e-3) - 1) * random.uniform(0, 2.5) * colour(random, (0.3,), (1,))
    if random.random() < 0.3:  # a brighter disc
        pixels *= 1 + (1 - outside) * random.uniform(0, 0.9) * colour(random, (0.4, 0.7, 0.3), (1, 1, 1.2))
    elif random.random() < 0.2:  # a disc that only its vessels give away
        near = patch(from_disc, 1.4 * radius, radius) * random.uniform(0.4, 1)
        for plane in pixels:
            plane *= 1 + near * (cv2.blur(plane, (33, 33)) / (blur(plane, 2) + 1e-3) - 1)
    if random.random() < 0.2:  # a tessellated fundus
        streaks = np.exp(-6 * field(random, int(random.integers(14, 40))) ** 2)
        pixels *= 1 + random.uniform(0.05, 0.35) * outside * streaks
    if random.random() < 0.25:  # atrophy beside the disc
        reach = radius * random.uniform(0.8, 2.8)
        distance = distance_to(centre + direction(random) * reach * random.uniform(0.2, 0.9))
        atrophy = patch(distance + 0.15 * reach * field(random, 12), reach, 0.04) * outside
        strength = random.uniform(0.2, 1) * colour(random, (0.2, 0.7, 0.7), (0.6, 1.1, 1.6))
        pixels *= 1 + atrophy * (1 + 0.25 * field(random, 30)) * strength
    for _ in range(random.choice([0, 0, 0, 1, 1, 2])):
        distance, reach = distance_to(random.uniform(-0.75, 0.75, 2)), random.uniform(0.04, 0.25)
        if random.random() < 0.45:  # a cluster of spots
            spots = field(random, int(random.integers(20, 60))) - random.uniform(0.3, 1.3)
            lesion = (3 * spots).clip(0, 1) * patch(distance, 2.5 * reach, reach)
        else:
            outline = distance + random.uniform(0, 0.35) * reach * field(random, 14)
            lesion = patch(outline, reach, random.uniform(0.02, 0.12))
            lesion *= 1 + random.uniform(0, 0.45) * field(random, 40)
        lesion *= 1 - patch(from_disc, 1.3 * radius, 0.05)
        strength = random.uniform(0.2, 1.3) * colour(random, (0.3, 0.7, 0.2), (0.8, 1.2, 1.6))
        pixels *= 1 + lesion * (strength if random.random() < 0.85 else -random.uniform(0.3, 0.7))
    return pixels


def photograph(pixels: np.ndarray, centre: np.ndarray, random: Random) -> np.ndarray:
    """Another camera: its focus, haze, glare, colours, noise and outline."""
    if random.random() < 0.22:
        side = int(random.choice([40, 48, 48, 64, 80, 96]))
        smaller = (cv2.resize(blur(plane, 50 / side), (side, side)) for plane in pixels)
        pixels = np.stack([cv2.resize(plane, (SIDE, SIDE)) for plane in smaller])
    mean = pixels.mean((1, 2), keepdims=True) + 0.01
    level = float(mean[0, 0, 0])
    if random.random() < 0.3:
        pixels += random.uniform(0, 0.7) * (level * colour(random, (0.8, 0.6, 0.3), (1.2, 1, 0.9)) - pixels)
    if random.random() < 0.3:  # a bright rim
        rim = 1 - patch(distance_to(random.normal(0, 0.12, 2)), random.uniform(0.9, 1.1), random.uniform(0.05, 0.4))
        pixels += rim**2 * random.uniform(0.2, 1.3) * level * colour(random, (0.6,), (1,))
    for _ in range(random.choice([0, 0, 0, 0, 1, 2])):  # reflections
        reach = random.uniform(0.03, 0.2)
        glare = patch(distance_to(random.normal(0, 0.4, 2)), reach, reach * random.uniform(0.3, 2))
        pixels += glare * random.uniform(0.1, 0.6) * level * colour(random, (0.6,), (1,))
    pixels *= np.exp(random.uniform(0, 0.25) * field(random, 4) - random.uniform(0, 0.7) * RADIUS**2)

    wanted = colour(random, (0.7, 0.35, 0.05), (1, 0.8, 0.7)) if random.random() < 0.6 else mean / level
    exposure = random.uniform(0.35, 1) if random.random() < 0.9 else random.uniform(0.12, 0.35)
    pixels = (pixels / mean).clip(1e-3, None) ** random.uniform(0.7, 1.5) * wanted * exposure
    pixels += random.uniform(0, 0.012) * random.random() * random.standard_normal((SIDE, SIDE), np.float32)

    outline = patch(RADIUS, 1 if random.random() < 0.8 else random.uniform(1, 1.4), 0.016)
    if random.random() < 0.35:  # the sensor cuts off two sides
        axis = int(random.random() < 0.8)
        outline *= np.abs((X, Y)[axis]) < np.fmax(random.uniform(0.66, 0.95), abs(centre[axis]) + 0.05)
    black = random.uniform(0, 0.06) if random.random() < 0.15 else 0
    return np.rint(255 * (pixels.clip(0, 1) * outline + black * (1 - outline))) / 255


def augment(example: Example, random: Random) -> Example:
    kind = random.choice(["disc", "out of frame", "hidden", "opaque", "noise"], p=[0.82, 0.07, 0.04, 0.05, 0.02])
    (pixels, centre), radius = reframe(example, random, lose_disc=kind == "out of frame")
    if kind == "noise":
        cells = int(2 ** random.uniform(1, 7))
        noise = np.stack([field(random, cells) for _ in range(random.choice([1, 3]))])
        pixels = (colour(random, (0,), (1,)) + 0.4 * random.random() ** 2 * noise).clip(0, 1)
        return Example(pixels * (random.choice([1, 2]) > RADIUS), np.full(2, np.nan))
    if kind in ("hidden", "opaque"):
        cover = patch(distance_to(centre), 2.8 * radius, 1.5 * radius) if kind == "hidden" else 1
        smooth = np.stack([cv2.blur(cv2.blur(plane, (31, 31)), (31, 31)) for plane in pixels])
        pixels += cover * (smooth * random.uniform(0.5, 1) - pixels)
    if kind != "disc":
        centre = np.full(2, np.nan)
    if kind != "opaque":
        pixels = vary_eye(pixels, np.nan_to_num(centre, nan=9), radius, random)
    return Example(photograph(pixels, centre, random), centre)


def augmented_batch(examples: list[Example], random: Random) -> tuple[Tensor, Tensor]:
    pixels, centres = zip(*(augment(example, random) for example in examples), strict=True)
    return local_contrast(torch.from_numpy(np.stack(pixels))), torch.from_numpy(np.stack(centres)).float()


def vote_loss(logits: Tensor, votes: Tensor, centres: Tensor) -> Tensor:
    """The cells near the disc should win and point at its centre; without a disc, none should."""
    present = centres[:, 0].isfinite()
    centres = centres.nan_to_num()[:, None]
    steps = (torch.arange(16) + 0.5) / 8 - 1
    cells = torch.cartesian_prod(steps, steps).flip(1)
    near = (-(cells - centres).square().sum(2) / (2 * 0.06**2)).softmax(1) * present[:, None]
    choice = F.cross_entropy(F.pad(logits, (0, 1)), torch.cat([near, ~present[:, None]], 1))
    return choice + 15 * (near * (votes - centres).abs().sum(2)).sum(1).mean()


def train(photos: np.ndarray, *, steps: int, seed: int) -> DiscFinder:
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    finder = DiscFinder(pretrained=False)
    take_step = start_training(finder, steps=steps)
    finder.head.bias.data[0] = -4

    sources = [without_border(photo) for photo in photos]
    drawn = [drawn_example(index) for index in range(200)]
    labels = np.array([classical_centre(photo) for photo in photos])
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=100)
    losses = []
    for step in range(steps):
        if step in (steps // 3, 2 * steps // 3):
            found = network_centres(finder, photos)
            # Keeping the labels that the network bears out stops the centres from drifting.
            labels = np.where(np.linalg.norm(found - labels, axis=1, keepdims=True) < 0.04, labels, found)
        known = np.flatnonzero(np.isfinite(labels[:, 0]))
        chosen = [Example(sources[index], labels[index]) for index in random.choice(known, FRESH - 2)]
        chosen += [drawn[index] for index in random.choice(len(drawn), 2)]
        recent.append(augmented_batch(chosen, random))
        # Augmenting costs more than learning, so half of each batch is an earlier one, turned upside down.
        (contrast, centres), (earlier, earlier_centres) = recent[-1], recent[0]
        contrast = torch.cat([contrast, earlier.flip(2, 3)]).contiguous(memory_format=torch.channels_last)
        centres = torch.cat([centres, -earlier_centres])
        with torch.autocast("cpu", torch.bfloat16):
            logits, votes = finder.votes(contrast)
        loss = vote_loss(logits, votes, centres)
        take_step(loss)
        losses.append(loss.item())
        if (step + 1) % 100 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-100:]):.3f}, {len(known)} photos labelled", flush=True)
    return finder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", help="folders that hold only photos")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=4500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    paths = [path for folder in arguments.folders for path in sorted(folder.iterdir())]
    photos = np.stack([prepare_photo(path, size=SOURCE_SIDE).pixels for path in paths])
    finder = train(photos, steps=arguments.steps, seed=arguments.seed)
    torch.save({name: tensor.half() for name, tensor in finder.state_dict().items()}, arguments.output)


if __name__ == "__main__":
    main()
