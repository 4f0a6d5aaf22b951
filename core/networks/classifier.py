"""The network that classifying methods train."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor, nn

from unstyle.core.method import Batch, Group, Task, Term
from unstyle.core.networks.backbones import plain_backbone, split_into_stages


@dataclass(frozen=True)
class Output:
    """A network's answer to a batch. `terms` are its own losses, which join the method's."""

    logits: Tensor
    terms: dict[str, Term] = field(default_factory=dict)
    last_map: Tensor | None = None

    @property
    def features(self) -> Tensor:
        """[N, width], before any dropout."""
        assert self.last_map is not None
        return self.last_map.mean((2, 3))


class Head(nn.Module):
    """From the last feature map to logits."""

    def __init__(self, width: int, task: Task) -> None:
        super().__init__()
        self.dropout = nn.Dropout(task.dropout)
        self.fc = nn.Linear(width, task.classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.fc(self.dropout(features.mean((2, 3))))


class Classifier(nn.Module):
    """A backbone's stages under a new head."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        backbone = plain_backbone(task.backbone, task.classes)
        if task.pretrained is not None:
            backbone.load_state_dict(task.pretrained, strict=False)
        self.stages = nn.Sequential(*split_into_stages(backbone))
        self.head = Head(backbone.get_parameter("fc.weight").shape[1], task)
        self.optimizer = task.optimizer
        self.freeze_batch_norm = task.freeze_batch_norm

    def forward(self, batch: Batch) -> Output:
        last_map = self.stages(batch.images)
        return Output(self.head(last_map), last_map=last_map)

    def classify(self, images: Tensor) -> Tensor:
        """Logits, without whatever a subclass adds in training."""
        return self.head(self.stages(images))

    def train(self, mode: bool = True) -> Self:
        """Frozen BatchNorm keeps its statistics; its scales and shifts still learn."""
        super().train(mode)
        for layer in self.modules():
            if self.freeze_batch_norm and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def groups(self) -> dict[str, Group]:
        return {"classifier": Group(list(self.parameters()), self.optimizer)}

    def deployed(self) -> nn.Module:
        """The same layers under the names that torchvision and timm give them."""
        layers = OrderedDict(layer for stage in self.stages for layer in stage.named_children())
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=self.head.fc)
        return nn.Sequential(layers)
