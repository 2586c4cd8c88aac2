"""Train the weights of ``LesionMeter``.

python tools/train_lesion_meter.py --lesions FOLDER --clean FOLDER --output lesion_meter.pt

The first folder holds IDRiD's images/NAME.jpg and masks/NAME_KIND.png, and the second photos without red or bright
lesions from other cameras. All masks come from one camera. So their lesions are also grafted on to the clean photos,
or the network could learn that only that camera's photos have any.
"""

import argparse
from collections import deque
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from fixed_training import start_training
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psscreen.networks.meters.finder import local_contrast
from monai_psscreen.networks.meters.lesion_meter import LesionMeter
from monai_psscreen.networks.robust.camera import other_cameras
from monai_psscreen.transforms.preparation import prepare_photo

SIDE, STRIDE = 448, 4
BATCH, CROP = 12, 96
KINDS = (("MA", "HE"), ("EX", "SE"))  # microaneurysms and haemorrhages; hard and soft exudates


class Diseased(NamedTuple):
    """Square arrays. ``lesions`` is their change to each pixel's log colour, relative to the vessels'."""

    photo: np.ndarray
    masks: np.ndarray
    lesions: np.ndarray


def read_diseased(path: Path) -> Diseased:
    photo = squared(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))
    masks = np.zeros((*photo.shape[:2], len(KINDS)), np.float32)
    for index, kinds in enumerate(KINDS):
        for kind in kinds:
            file = path.parents[1] / "masks" / f"{path.stem}_{kind}.png"
            if file.exists():
                share = squared(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)) / 255
                masks[..., index] = np.maximum(masks[..., index], share)
    # A lesion fades out beyond its mask, so the background is taken from further away.
    covered = cv2.dilate((masks.max(2) > 0.1).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
    without = cv2.inpaint(photo, covered, 4, cv2.INPAINT_TELEA)
    lesions = np.log((photo + np.float32(10)) / (without + np.float32(10)))
    lesions *= (3 * cv2.GaussianBlur(masks.max(2), (0, 0), 1.5)).clip(0, 1)[..., None]
    photo = photo.astype(np.float32) / 255
    return Diseased(photo, masks, lesions / vessel_contrast(photo))


def vessel_contrast(photo: np.ndarray) -> float:
    """How much darker the vessels are in green. A camera that shows them faintly shows lesions faintly too."""
    green = np.log(cv2.resize(photo[..., 1], (SIDE, SIDE), interpolation=cv2.INTER_AREA) + 0.04)
    middle = slice(SIDE // 4, -SIDE // 4)
    return float(np.quantile((cv2.GaussianBlur(green, (0, 0), 6) - green)[middle, middle], 0.96))


def squared(array: np.ndarray) -> np.ndarray:
    missing = [max(array.shape[:2]) - side for side in array.shape[:2]] + [0] * (array.ndim - 2)
    return np.pad(array, [(each // 2, each - each // 2) for each in missing])


def turned(arrays: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Rotate, mirror and zoom the arrays alike, as fields of view differ, and give them the meter's size."""
    side = round(SIDE * np.exp(random.uniform(-0.2, 0.25)))
    # Half of them are not rotated, which would blur the smallest lesions.
    angle = random.uniform(-180, 180) if random.random() < 0.5 else 0
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), angle, 1)
    matrix[:, 2] += (SIDE - side) // 2
    mirror = random.integers(-1, 2)
    resized = (cv2.resize(array, (side, side), interpolation=cv2.INTER_AREA) for array in arrays)
    return [cv2.flip(cv2.warpAffine(array, matrix, (SIDE, SIDE)), mirror) for array in resized]


def with_dust(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Dust casts grey shadows and makes pale reflections. Both are round, and neither has a lesion's colour."""
    shadows, reflections = np.zeros((2, SIDE, SIDE), np.float32)
    for _ in range(8):
        for spots, largest, strongest in ((shadows, 6, 0.25), (reflections, 12, 0.1)):
            centre, radius = random.integers(SIDE, size=2).tolist(), int(random.integers(1, largest))
            cv2.circle(spots, centre, radius, random.uniform(0, strongest), -1)
    shadows, reflections = (cv2.GaussianBlur(each, (0, 0), 1.2)[..., None] for each in (shadows, reflections))
    return photo * (1 - shadows) + reflections * photo.max(2, keepdims=True)


def example(diseased: list[Diseased], clean: list[np.ndarray], random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The meter's input and its target, for a diseased photo or for a clean one with lesions grafted on."""
    eye = diseased[random.integers(len(diseased))]
    if random.random() < 0.35:
        photo, masks = turned([eye.photo, eye.masks], random)
    else:
        (photo,) = turned([clean[random.integers(len(clean))].astype(np.float32) / 255], random)
        lesions, masks = turned([eye.lesions, eye.masks], random)
        lit = cv2.erode((photo.max(2) > 0.12).astype(np.float32), np.ones((9, 9), np.uint8))[..., None]
        lit *= random.random() < 0.7  # The others stay clean.
        strength = random.uniform(0.9, 1.8) * vessel_contrast(photo)
        photo, masks = (photo + 0.04) * np.exp(strength * lesions * lit) - 0.04, masks * lit
    if random.random() < 0.5:
        photo = with_dust(photo, random)
    photos = torch.from_numpy(photo.clip(0, 1)).float().permute(2, 0, 1)[None]
    if random.random() < 0.4:  # Were it all of them, most small lesions would be too blurred to learn from.
        photos = other_cameras(photos, [random], hazy=False)
    contrast = local_contrast(photos)[0]
    return contrast.half(), F.max_pool2d(torch.from_numpy(masks).permute(2, 0, 1), STRIDE) > 0.25


def crop(contrast: Tensor, target: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A third of the crops hold a red lesion, if there is one. Those are the hardest to see."""
    cells, red = CROP // STRIDE, target[0].nonzero().numpy()
    last = SIDE // STRIDE - cells
    top, left = random.integers(last + 1, size=2)
    if len(red) and random.random() < 1 / 3:
        top, left = (random.choice(red) - random.integers(cells, size=2)).clip(0, last)
    pixels = contrast[:, STRIDE * top : STRIDE * top + CROP, STRIDE * left : STRIDE * left + CROP]
    return pixels, target[:, top : top + cells, left : left + cells]


def lesion_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """By cell, and by blocks of cells, in which a microaneurysm counts nearly as much as a large haemorrhage."""
    by_block = F.binary_cross_entropy_with_logits(F.max_pool2d(logits, 4), F.max_pool2d(targets, 4))
    return F.binary_cross_entropy_with_logits(logits, targets) + 0.5 * by_block


def train(diseased: list[Diseased], clean: list[np.ndarray], *, steps: int, seed: int) -> LesionMeter:
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    meter = LesionMeter(pretrained=False)
    meter.layers[-1].bias.fill_(-4)  # Lesions are rare.
    nn.init.normal_(meter.layers[-1].weight, std=0.05)
    take_step = start_training(meter, steps=steps)
    examples = deque((example(diseased, clean, random) for _ in range(100)), maxlen=400)
    losses = []
    for step in range(steps):
        if step % 2:
            examples.append(example(diseased, clean, random))
        crops = [crop(*examples[index], random) for index in random.choice(len(examples), BATCH)]
        contrasts, targets = (torch.stack(each).float() for each in zip(*crops, strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            logits = meter.layers(contrasts.contiguous(memory_format=torch.channels_last))
        loss = lesion_loss(logits.float(), targets)
        take_step(loss)
        losses.append(loss.item())
        if (step + 1) % 200 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-200:]):.4f}", flush=True)
    return meter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lesions", type=Path, required=True)
    parser.add_argument("--clean", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    diseased = [read_diseased(path) for path in sorted((arguments.lesions / "images").iterdir())]
    clean = [prepare_photo(path, size=SIDE).pixels for path in sorted(arguments.clean.iterdir())]
    meter = train(diseased, clean, steps=arguments.steps, seed=arguments.seed)
    torch.save({name: tensor.half() for name, tensor in meter.state_dict().items()}, arguments.output)


if __name__ == "__main__":
    main()
