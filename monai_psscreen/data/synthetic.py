"""Drawn fundus photos with known lesions, for the demo and for tests. They are cartoons, not simulations."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

GRADES = {"glaucoma": 2, "cataract": 2, "amd": 2, "diabetic_retinopathy": 5}
_SIDE = 256

Colour = tuple[float, float, float]


class Camera(NamedTuple):
    """The colour of a healthy retina, and the height and width of the photo around it."""

    colour: Colour = (190, 90, 45)
    size: tuple[int, int] = (264, 288)


class Lesion(NamedTuple):
    """Centre and radius in the photo's pixels."""

    x: float
    y: float
    radius: float


def draw_findings(random: np.random.Generator) -> dict[str, int]:
    """A random eye's class for each task. About a third are normal."""
    findings = {
        task: int(random.integers(1, grades)) if random.random() < 0.27 else 0 for task, grades in GRADES.items()
    }
    return {"normal": int(not any(findings.values())), **findings}


def draw_fundus(
    findings: Mapping[str, int], camera: Camera, random: np.random.Generator
) -> tuple[np.ndarray, dict[str, Lesion]]:
    """Return an RGB photo, and where its lesions are. A cataract is everywhere, so it has no position."""
    base = np.array(camera.colour) * random.uniform(0.85, 1.1) * random.uniform(0.95, 1.05, 3)
    distance = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2))
    mottling = cv2.resize(random.normal(1, 0.04, (6, 6)), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    eye = ((1 - 0.3 * distance**2) * mottling)[..., None] * base
    eye = eye.clip(0, 255).astype(np.uint8)

    side = random.choice([-1, 1])
    disc = _SIDE / 2 + np.array([side * random.uniform(55, 70), random.uniform(-12, 12)])
    _spot(eye, disc, 21, (245, 175, 105))
    _vessels(eye, disc, -side, base * (0.68, 0.45, 0.45), random)
    _spot(eye, disc, random.uniform(15, 18) if findings["glaucoma"] else random.uniform(4, 7), (255, 245, 215))
    lesions = {"glaucoma": Lesion(disc[0], disc[1], 21)} if findings["glaucoma"] else {}

    # The two clusters lie away from the disc, and on opposite sides of the midline.
    upper = random.choice([-1, 1])
    for task, height, count, colour in (
        ("amd", upper, 16, (250, 225, 90)),
        ("diabetic_retinopathy", -upper, 3 * findings["diabetic_retinopathy"] ** 1.5, (75, 8, 8)),
    ):
        if findings[task]:
            centre = _SIDE / 2 + np.array([-side * random.uniform(-5, 55), height * random.uniform(35, 65)])
            for offset in random.uniform(-18, 18, (int(count), 2)):
                _spot(eye, centre + offset, random.uniform(3, 4.5), colour)
            lesions[task] = Lesion(centre[0], centre[1], 25)

    picture = cv2.GaussianBlur(eye, (0, 0), 2 if findings["cataract"] else 0.7).astype(np.float32)
    if findings["cataract"]:
        picture += random.uniform(0.3, 0.45) * (np.array([190, 180, 160], np.float32) - picture)
    picture = (picture + random.normal(0, 2, picture.shape)) * (distance < 0.99)[..., None]

    photo = np.zeros((*camera.size, 3), np.uint8)
    top, left = (int(random.integers(length - _SIDE + 1)) for length in camera.size)
    photo[top : top + _SIDE, left : left + _SIDE] = picture.clip(0, 255)
    return photo, {task: Lesion(float(x + left), float(y + top), radius) for task, (x, y, radius) in lesions.items()}


def _spot(eye: np.ndarray, centre: np.ndarray, radius: float, colour: Colour) -> None:
    cv2.circle(eye, (round(centre[0]), round(centre[1])), round(radius), colour, -1, cv2.LINE_AA)


def _vessels(eye: np.ndarray, disc: np.ndarray, towards: int, colour: np.ndarray, random: np.random.Generator) -> None:
    for start in np.linspace(-2.7, 2.7, 10):
        angles = start * np.linspace(1, 0.45, 30) + random.normal(0, 0.09, 30).cumsum()
        path = disc + (6 * np.stack([towards * np.cos(angles), np.sin(angles)], axis=1)).cumsum(0)
        cv2.polylines(
            eye, [path.round().astype(np.int32)], False, colour.tolist(), int(random.integers(1, 3)), cv2.LINE_AA
        )
