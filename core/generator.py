"""A trained generator, with a record of what it has seen."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

from unstyle.core.networks.blanks import without_weights
from unstyle.core.networks.stargan import Shape, Translator
from unstyle.core.networks.winograd import use_winograd
from unstyle.core.options import CONTENT_SIZE
from unstyle.core.places import Place
from unstyle.core.preprocessing import Preprocessing
from unstyle.core.tensor_files import read_model, write_tensors


@dataclass(frozen=True)
class Generator:
    image_size: int
    width: int
    domains: list[str]
    data_fingerprint: str
    validation: dict[str, Any]  # the settings that chose the images that it has not seen
    weights: Mapping[str, Tensor]
    content_size: int = CONTENT_SIZE

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.image_size, resize=None)

    def translator(self, device: torch.device) -> Translator:
        shape = Shape(self.image_size, self.width, len(self.domains), self.content_size)
        with without_weights():
            translator = Translator(shape)
        translator.load_state_dict(self.weights, assign=True)
        use_winograd(translator)
        translator.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return translator.requires_grad_(False).eval()

    def save(self, path: Place) -> None:
        card = {field.name: getattr(self, field.name) for field in fields(self)}
        write_tensors(path, card.pop("weights"), {"kind": "generator", **card})

    @classmethod
    def load(cls, path: Place) -> Self:
        weights, card = read_model(path, "generator")
        return cls(weights=weights, **card)
