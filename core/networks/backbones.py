"""The backbones by name, and how each divides into stages, a neck and a last layer."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from unstyle.core.errors import InputError, first_line, nearest
from unstyle.core.networks.aggregation import AggregatingResNet, count_aggregators
from unstyle.core.networks.blanks import without_weights
from unstyle.core.networks.folded_resnet import FoldedResNet, Weights, fold_norms
from unstyle.core.networks.stages import Mean, Stage, Stem, folded_layers
from unstyle.core.preprocessing import Preprocessing

LastLayer = Callable[[int], nn.Module]  # makes a blank one, for features of this width


@dataclass(frozen=True)
class Backbone(ABC):
    """An architecture as its own library builds it, under that library's key names."""

    name: str

    @abstractmethod
    def plain(self, classes: int) -> nn.Module:
        """With random weights."""

    @abstractmethod
    def last_layer(self) -> str:
        """The name of the linear layer that gives the logits."""

    @abstractmethod
    def divide(self, plain: nn.Module) -> tuple[list[Stage], nn.Module]:
        """The stages, and the neck that leads from their last map to the last layer's input."""

    @abstractmethod
    def join(self, stages: Iterable[nn.Module], neck: nn.Module, last: nn.Module) -> nn.Module:
        """The inverse of `divide`."""

    def imagenet_weights(self) -> str:
        """A Hugging Face repository, or a URL."""
        return f"timm/{self.name}.tv_in1k"

    def adopt(self, found: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Weights under this library's names, if they came under another's."""
        return found

    def view(self, wanted: Preprocessing) -> Preprocessing:
        """With this backbone's normalization. Refuses a size that it cannot take."""
        return wanted

    def blank(self, classes: int) -> nn.Module:
        """As `plain`, for a caller who assigns every weight."""
        with without_weights():
            return self.plain(classes)

    def trained(self, weights: Weights, classes: int, last: LastLayer) -> nn.Module:
        """The network that holds these weights, ready to predict."""
        with torch.random.fork_rng([]):
            network = self._to_hold(weights, classes, last)
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def folded(self, weights: Weights, classes: int, last: LastLayer) -> nn.Module:
        """As `trained`, with BatchNorm folded into the convolutions if their order is known."""
        return self.trained(weights, classes, last)

    def _to_hold(self, weights: Weights, classes: int, last: LastLayer) -> nn.Module:
        network, name = self.blank(classes), self.last_layer()
        network.set_submodule(name, last(network.get_parameter(f"{name}.weight").shape[1]))
        return network

    def _refuse_size(self, size: int, remedy: str) -> InputError:
        return InputError(f"{self.name} cannot take image_size={size}; give {remedy}")


class _OfTorchvision(Backbone):
    def plain(self, classes: int) -> nn.Module:
        import torchvision

        return torchvision.models.get_model(self.name, num_classes=classes)


class ResNet(_OfTorchvision):
    def last_layer(self) -> str:
        return "fc"

    def divide(self, plain: nn.Module) -> tuple[list[Stage], nn.Module]:
        def layers(*names: str) -> OrderedDict[str, nn.Module]:
            return OrderedDict((name, plain.get_submodule(name)) for name in names)

        # The stem counts as a stage, as in the SagNet paper. Its last two layers commute.
        stem = Stem(layers("conv1", "bn1", "maxpool", "relu"))
        return [stem, *(Stage(layers(f"layer{n}")) for n in range(1, 5))], Mean()

    def join(self, stages: Iterable[nn.Module], neck: nn.Module, last: nn.Module) -> nn.Module:
        return nn.Sequential(OrderedDict(folded_layers(stages), pool=neck, fc=last))

    def folded(self, weights: Weights, classes: int, last: LastLayer) -> nn.Module:
        if count_aggregators(weights):
            return fold_norms(self.trained(weights, classes, last))
        body = FoldedResNet(weights)
        fc = last(body.width)
        fc.load_state_dict({key: weights[f"fc.{key}"] for key in fc.state_dict()}, assign=True)
        return nn.Sequential(OrderedDict(body=body, fc=fc)).eval()

    def _to_hold(self, weights: Weights, classes: int, last: LastLayer) -> nn.Module:
        if sources := count_aggregators(weights):
            return AggregatingResNet(self.divide(self.blank(classes))[0], sources, classes)
        return super()._to_hold(weights, classes, last)


@dataclass(frozen=True)
class ConvolutionStack(_OfTorchvision):
    """AlexNet or VGG. A stage is the layers that share one size of map."""

    smallest_image: int

    def last_layer(self) -> str:
        return "classifier.6"

    def divide(self, plain: Any) -> tuple[list[Stage], nn.Module]:
        stages = [Stage()]
        for name, layer in plain.features.named_children():
            if isinstance(layer, nn.MaxPool2d):
                stages.append(Stage())
            stages[-1].add_module(name, layer)
        return stages, nn.Sequential(plain.avgpool, nn.Flatten(), plain.classifier[:-1])

    def join(self, stages: Iterable[nn.Module], neck: Any, last: nn.Module) -> nn.Module:
        features, classifier = nn.Sequential(folded_layers(stages)), nn.Sequential(*neck[2], last)
        return nn.Sequential(OrderedDict(features=features, pool=neck[:2], classifier=classifier))

    def imagenet_weights(self) -> str:
        if self.name != "alexnet":
            return super().imagenet_weights()
        from torchvision.models import AlexNet_Weights

        return AlexNet_Weights.IMAGENET1K_V1.url

    def adopt(self, found: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """timm's VGG has convolutions where torchvision's has linear layers."""
        names = {"pre_logits.fc1": 0, "pre_logits.fc2": 3, "head.fc": 6}
        adopted = {}
        for key, tensor in found.items():
            layer, _, kind = key.rpartition(".")
            if layer in names:
                key = f"classifier.{names[layer]}.{kind}"
                tensor = tensor.flatten(1) if kind == "weight" else tensor
            adopted[key] = tensor
        return adopted

    def view(self, wanted: Preprocessing) -> Preprocessing:
        if wanted.image_size < self.smallest_image:
            raise self._refuse_size(wanted.image_size, f"{self.smallest_image} or more")
        return wanted


_BUILT_IN: dict[str, Backbone] = {
    own.name: own
    for own in (
        *map(ResNet, ["resnet18", "resnet34", "resnet50"]),
        ConvolutionStack("alexnet", smallest_image=63),
        ConvolutionStack("vgg16", smallest_image=32),
    )
}


@dataclass(frozen=True)
class OfTimm(Backbone):
    """Its insides are unknown, so all of it is one stage, which gives features and no map."""

    config: Any
    has_linear_head: bool

    def plain(self, classes: int) -> nn.Module:
        import timm

        if self.has_linear_head:
            return timm.create_model(self.name, num_classes=classes)
        body: Any = timm.create_model(self.name, num_classes=0)
        return nn.Sequential(OrderedDict(body=body, fc=nn.Linear(body.head_hidden_size, classes)))

    def last_layer(self) -> str:
        return self.config.classifier if self.has_linear_head else "fc"

    def divide(self, plain: nn.Module) -> tuple[list[Stage], nn.Module]:
        return [Stage(with_layer(plain, self.last_layer(), nn.Identity()))], nn.Identity()

    def join(self, stages: Iterable[nn.Module], neck: nn.Module, last: nn.Module) -> nn.Module:
        [body] = folded_layers(stages).values()
        return with_layer(body, self.last_layer(), last)

    def imagenet_weights(self) -> str:
        if not self.config.hf_hub_id:
            raise InputError(f"timm has no weights of {self.name}; set weights=FILE or random")
        return self.config.hf_hub_id

    def adopt(self, found: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if self.has_linear_head or "fc.weight" in found:
            return found
        return {f"body.{key}": tensor for key, tensor in found.items()}

    def view(self, wanted: Preprocessing) -> Preprocessing:
        own = self.config.input_size[-1]
        if wanted.image_size != own and not _takes(self.name, wanted.image_size):
            raise self._refuse_size(wanted.image_size, str(own))
        return replace(wanted, mean=tuple(self.config.mean), std=tuple(self.config.std))

    def blank(self, classes: int) -> nn.Module:
        return self.plain(classes)  # some compute buffers that they do not save


@cache
def _takes(backbone: str, size: int) -> bool:
    """timm does not say, so the model is built and tried."""
    with torch.no_grad(), torch.random.fork_rng([]), suppress(RuntimeError, AssertionError):
        find_backbone(backbone).plain(classes=2).eval()(torch.zeros(1, 3, size, size))
        return True
    return False


@cache
def find_backbone(name: str) -> Backbone:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    import timm

    if not timm.is_model(name):
        meant = nearest(name, [*_BUILT_IN, *timm.list_models()])
        remedy = f"did you mean {meant!r}?" if meant else f"give {', '.join(_BUILT_IN)} or timm's"
        raise InputError(f"unknown backbone {name!r}; {remedy}")
    try:
        config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise InputError(f"{first_line(error)} See timm.list_pretrained()") from error
    with torch.random.fork_rng([]), torch.device("meta"):
        layers = dict(timm.create_model(name, num_classes=2).named_modules())
    return OfTimm(name, config, isinstance(layers.get(config.classifier), nn.Linear))


def with_layer(module: nn.Module, name: str, layer: nn.Module) -> nn.Module:
    """A module that shares all but the named layer with `module`."""
    child, _, rest = name.partition(".")
    twin = copy(module)
    twin._modules = dict(module._modules)
    twin.add_module(child, with_layer(twin.get_submodule(child), rest, layer) if rest else layer)
    return twin
