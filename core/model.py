"""A trained classifier, with all that is needed to use it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from unstyle.core.networks.backbones import trained_backbone
from unstyle.core.networks.winograd import use_winograd
from unstyle.core.places import Place
from unstyle.core.preprocessing import Preprocessing
from unstyle.core.tensor_files import read_model, write_tensors


@dataclass(frozen=True)
class Model:
    backbone: str
    classes: list[str]
    preprocessing: Preprocessing
    weights: Mapping[str, Tensor]

    def card(self) -> dict[str, Any]:
        """What the weights do not say, as JSON values."""
        return {
            "backbone": self.backbone,
            "classes": self.classes,
            "preprocessing": asdict(self.preprocessing),
        }

    def network(self) -> nn.Module:
        """torchvision's module on the CPU, ready to predict."""
        return trained_backbone(self.backbone, len(self.classes), self.weights)

    def predictor(self, device: torch.device) -> nn.Module:
        """The same function, faster: BatchNorm folded into the convolutions, channels last."""
        from torch.fx.experimental.optimization import fuse

        network = fuse(self.network(), inplace=True)
        use_winograd(network)
        return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def save(self, path: Place) -> None:
        write_tensors(path, self.weights, {"kind": "classifier", **self.card()})

    @classmethod
    def load(cls, path: Place) -> Self:
        weights, card = read_model(path, "classifier")
        return cls(
            card["backbone"], card["classes"], Preprocessing(**card["preprocessing"]), weights
        )
