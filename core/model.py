"""A trained classifier, with all that is needed to use it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from unstyle.core.networks.backbones import find_backbone
from unstyle.core.networks.blanks import without_weights
from unstyle.core.networks.heads import Head
from unstyle.core.networks.winograd import use_winograd
from unstyle.core.options import HeadKind
from unstyle.core.places import Place
from unstyle.core.preprocessing import Preprocessing
from unstyle.core.tensor_files import read_model, write_tensors


@dataclass(frozen=True)
class Model:
    backbone: str
    classes: list[str]
    preprocessing: Preprocessing
    weights: Mapping[str, Tensor]
    head: HeadKind = "linear"

    def card(self) -> dict[str, Any]:
        """What the weights do not say, as JSON values."""
        return {
            "backbone": self.backbone,
            "head": self.head,
            "classes": self.classes,
            "preprocessing": asdict(self.preprocessing),
        }

    def network(self) -> nn.Module:
        """torchvision's or timm's module, or D-SAM's around it, on the CPU and ready to predict."""
        backbone = find_backbone(self.backbone)
        return backbone.trained(self.weights, len(self.classes), self._blank_last_layer)

    def predictor(self, device: torch.device) -> nn.Module:
        """The same function, faster: BatchNorm folded into the convolutions, channels last."""
        return _hastened(self._folded(), device)

    def halves(self, device: torch.device) -> tuple[nn.Module, nn.Module]:
        """As `predictor`, in two: up to the features that the last layer reads, and that layer."""
        network = self._folded()
        name = find_backbone(self.backbone).last_layer() + ".fc" * (self.head != "linear")
        last = network.get_submodule(name).to(device)
        network.set_submodule(name, nn.Identity())
        return _hastened(network, device), last

    def _folded(self) -> nn.Module:
        backbone = find_backbone(self.backbone)
        return backbone.folded(self.weights, len(self.classes), self._blank_last_layer)

    def _blank_last_layer(self, width: int) -> nn.Module:
        with without_weights():
            return Head(nn.Identity(), width, len(self.classes), self.head).last_layer()

    def save(self, path: Place) -> None:
        write_tensors(path, self.weights, {"kind": "classifier", **self.card()})

    @classmethod
    def load(cls, path: Place) -> Self:
        weights, card = read_model(path, "classifier")
        stated = card["preprocessing"]
        view = Preprocessing(**stated | {key: tuple(stated[key]) for key in ("mean", "std")})
        return cls(card["backbone"], card["classes"], view, weights, card.get("head", "linear"))


def _hastened(network: nn.Module, device: torch.device) -> nn.Module:
    use_winograd(network)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
