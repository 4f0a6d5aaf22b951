"""The network that classifying methods train."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor, nn

from unstyle.core.errors import InputError
from unstyle.core.method import Batch, Group, Task, Term
from unstyle.core.networks.backbones import OfTimm, find_backbone
from unstyle.core.networks.heads import Head
from unstyle.core.networks.miro import Anchor
from unstyle.core.networks.styles import mix_style
from unstyle.core.options import OptimizerOptions

_FIRST_MIXED_STAGE = 2
_VARIANCE_RATE = 10  # times the others', as MIRO's authors have it


@dataclass(frozen=True)
class Output:
    """A network's answer to a batch. `terms` are its own losses, which join the method's."""

    logits: Tensor
    features: Tensor  # [N, width]: what the last layer reads, before any dropout
    terms: dict[str, Term]


class Classifier(nn.Module):
    """A backbone's stages under a new head, with MixStyle and MIRO if the task asks for them."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.backbone = task, find_backbone(task.backbone)
        plain = self.backbone.plain(task.classes)
        if task.pretrained is not None:
            plain.load_state_dict(task.pretrained, strict=False)
        stages, neck = self.backbone.divide(plain)
        self.stages = nn.Sequential(*stages)
        self.neck_width = plain.get_parameter(f"{self.backbone.last_layer()}.weight").shape[1]
        self.head = self.new_head(neck)
        self.anchor = Anchor(self.stages, task.image_size) if task.lambda_miro else None
        if task.mixstyle.chance:
            self.require_split("MixStyle", _FIRST_MIXED_STAGE)

    @property
    def width(self) -> int:
        """Of `Output.features`."""
        return self.head.fc.in_features

    @property
    def replayable(self) -> bool:
        """MixStyle draws on the CPU, and so may any of timm's models."""
        return not (self.task.mixstyle.chance or isinstance(self.backbone, OfTimm))

    def new_head(self, neck: nn.Module) -> Head:
        return Head(neck, self.neck_width, self.task.classes, self.task.head, self.task.dropout)

    def require_split(self, user: str, stage: int) -> None:
        name, count = self.task.backbone, len(self.stages)
        if count == 1:
            raise InputError(
                f"{user} needs a backbone's stages, and those of {name} are unknown; "
                "take resnet18, resnet34, resnet50, alexnet or vgg16"
            )
        if stage >= count:
            raise InputError(f"{user} cannot split {name} after stage {stage}; give {count - 1}")

    def forward(self, batch: Batch) -> Output:
        return self.answer(batch, self.maps(batch.images))

    def maps(self, features: Tensor, stages: slice = slice(None)) -> list[Tensor]:
        """What each of these stages gives, in turn."""
        maps, mixstyle = [], self.task.mixstyle
        for done in range(len(self.stages))[stages]:
            if self.training and mixstyle.chance and _FIRST_MIXED_STAGE <= done <= mixstyle.stage:
                features = mix_style(features, mixstyle)
            features = self.stages[done](features)
            maps.append(features)
        return maps

    def answer(self, batch: Batch, maps: list[Tensor]) -> Output:
        terms = {}
        if self.anchor is not None:
            terms["miro"] = Term(self.task.lambda_miro * self.anchor(batch.images, maps))
        features = self.head.features(maps[-1])
        return Output(self.head.logits(features), features, terms)

    def classify(self, images: Tensor) -> Tensor:
        """Logits, with no randomized styles and no terms."""
        return self.head(self.stages(images))

    def train(self, mode: bool = True) -> Self:
        """Frozen BatchNorm keeps its statistics; its scales and shifts still learn."""
        super().train(mode)
        for layer in self.modules():
            if self.task.freeze_batch_norm and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def groups(self) -> dict[str, Group]:
        groups = {"classifier": self.group([*self.stages.parameters(), *self.head.parameters()])}
        if self.anchor is not None:
            faster = replace(self.task.optimizer, lr=_VARIANCE_RATE * self.task.optimizer.lr)
            groups["variance"] = Group(list(self.anchor.variances), faster)
        return groups

    def group(
        self, parameters: Iterable[nn.Parameter], optimizer: OptimizerOptions | None = None
    ) -> Group:
        """Some of this network's parameters, with the backbone's told from the new ones."""
        heads = [module for module in self.modules() if isinstance(module, Head)]
        new = {p for head in heads for p in (*head.lens.parameters(), *head.fc.parameters())}
        own = list(parameters)
        return Group(own, optimizer or self.task.optimizer, of_backbone=set(own) - new)

    def deployed(self, fc: nn.Module | None = None) -> nn.Module:
        """The same layers under the plain backbone's names, ending in the head's `fc` or this."""
        return self.backbone.join(self.stages, self.head.neck, self.head.last_layer(fc))
