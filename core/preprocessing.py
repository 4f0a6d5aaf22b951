"""How a model expects its images."""

from dataclasses import dataclass

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Preprocessing:
    """RGB in [0, 1], less `mean`, over `std`, at `image_size` square.

    A test image has its shorter side resized to `resize` and its centre cropped, or, where
    `resize` is None, is squeezed whole into the square. Resizing is bilinear with antialiasing.
    """

    image_size: int
    resize: int | None
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)
