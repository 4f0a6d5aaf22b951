"""A small synthetic data set: four shapes, each drawn in four styles."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Pixels = NDArray[np.float64]
Random = np.random.Generator

_SIZE = 48
# The distance from the centre of each corner, at even angles.
_SHAPES = {
    "circle": [0.85] * 32,
    "square": [1.0] * 4,
    "star": [1.1, 0.45] * 5,
    "triangle": [1.1] * 3,
}


def _colours(random: Random) -> tuple[Pixels, Pixels]:
    """A light colour and a dark one."""
    return random.uniform(0.6, 1, 3), random.uniform(0, 0.4, 3)


def _flat(mask: Image.Image, random: Random) -> Pixels:
    light, dark = _colours(random)
    return _paint(mask, dark, light)


def _neon(mask: Image.Image, random: Random) -> Pixels:
    light, dark = _colours(random)
    glow = _paint(mask.filter(ImageFilter.GaussianBlur(2)), light, dark / 2)
    return _paint(mask.filter(ImageFilter.FIND_EDGES), np.ones(3), glow)


def _speckled(mask: Image.Image, random: Random) -> Pixels:
    return _flat(mask, random) + random.normal(0, 0.2, (_SIZE, _SIZE, 3))


def _striped(mask: Image.Image, random: Random) -> Pixels:
    light, dark = _colours(random)
    rows, columns = np.mgrid[:_SIZE, :_SIZE]
    angle = random.uniform(0, np.pi)
    waves = 0.2 * np.sin(0.9 * (rows * np.sin(angle) + columns * np.cos(angle)))[..., None]
    return _paint(mask, dark + waves, light - waves)


def _paint(mask: Image.Image, figure: Pixels, ground: Pixels) -> Pixels:
    cover = np.asarray(mask)[..., None] / 255
    return cover * figure + (1 - cover) * ground


_STYLES: dict[str, Callable[[Image.Image, Random], Pixels]] = {
    "flat": _flat,
    "neon": _neon,
    "speckled": _speckled,
    "striped": _striped,
}


def draw_shapes(folder: Path, each: int, seed: int = 0) -> None:
    """Write `each` images for every style and shape, as `folder/STYLE/SHAPE/NUMBER.png`."""
    random = np.random.default_rng(seed)
    for style, render in _STYLES.items():
        for shape, radii in _SHAPES.items():
            (folder / style / shape).mkdir(parents=True, exist_ok=True)
            for number in range(each):
                pixels = render(_silhouette(radii, random), random).clip(0, 1)
                image = Image.fromarray((255 * pixels).astype(np.uint8))
                image.save(folder / style / shape / f"{number:04}.png")


def _silhouette(radii: list[float], random: Random) -> Image.Image:
    canvas = 4 * _SIZE  # drawn large and reduced, for smooth edges
    angles = random.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(radii)[:, None]
    corners = canvas * (random.uniform(0.45, 0.55, 2) + random.uniform(0.27, 0.36) * corners)
    mask = Image.new("L", (canvas, canvas))
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=255)
    return mask.reduce(4)
