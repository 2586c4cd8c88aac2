"""Small copies of pictures, and pictures that lie within a page."""

import base64

import cv2
import numpy as np

THUMBNAIL_SIDE = 96


def fitted(height: int, width: int, side: int) -> tuple[int, int]:
    """The height and width of this shape, with ``side`` as the longer."""
    zoom = side / max(height, width)
    return max(round(height * zoom), 1), max(round(width * zoom), 1)


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """A picture that is no longer than ``side`` stays as it is."""
    height, width = pixels.shape[:2]
    if max(height, width) <= side:
        return pixels
    return cv2.resize(pixels, fitted(height, width, side)[::-1], interpolation=cv2.INTER_AREA)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_uri(pixels: np.ndarray, *, quality: int = 75) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return data_uri(cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes(), "jpeg")
