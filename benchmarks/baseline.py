"""SagNet and ERM trained the way that their users train them today.

Pillow and torchvision transforms in a DataLoader for each source, float32, NCHW, and for SagNet
three optimizers and three full backward passes. `Improvements` adds unstyle's changes one at a
time, to show what each contributes.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models, transforms

_WORKERS_FOR_EACH_SOURCE = 4  # the authors' default


@dataclass(frozen=True)
class Improvements:
    restricted_backward: bool = False
    channels_last: bool = False
    tuned_process: bool = False


def augmentation(image_size: int) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(image_size, scale=(0.5, 1)),
            transforms.ColorJitter(0.4, 0.4, 0.4, 0.4),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


def batches(
    folders: Sequence[Path], image_size: int, batch_size: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    loaders = []
    for folder in folders:
        images = datasets.ImageFolder(folder, augmentation(image_size))
        loaders.append(
            DataLoader(
                images,
                batch_size // len(folders),
                # Endless, which spares it the authors' restart of the workers at each epoch.
                sampler=RandomSampler(images, num_samples=10**9),
                num_workers=_WORKERS_FOR_EACH_SOURCE,
                multiprocessing_context="fork",
                pin_memory=device.type == "cuda",
            )
        )
    for parts in zip(*loaders, strict=True):
        images, labels = (
            torch.cat([t.to(device) for t in own]) for own in zip(*parts, strict=True)
        )
        yield images, labels


class Trainer:
    def __init__(
        self, sagnet: bool, classes: int, device: torch.device, improvements: Improvements
    ) -> None:
        resnet = models.resnet18(num_classes=classes)
        self.extractor = nn.Sequential(*list(resnet.children())[:6])
        self.content = nn.Sequential(
            resnet.layer3, resnet.layer4, resnet.avgpool, nn.Flatten(), nn.Dropout(0.5), resnet.fc
        )
        self.style = deepcopy(self.content) if sagnet else None
        self.restricted = improvements.restricted_backward
        self.layout = torch.channels_last if improvements.channels_last else torch.contiguous_format
        whole = nn.ModuleList([self.extractor, self.content, *([self.style] if self.style else [])])
        whole.to(device, memory_format=self.layout)  # type: ignore[call-overload]

        norms = [layer for layer in self.extractor.modules() if isinstance(layer, nn.BatchNorm2d)]
        self.parameters = {"content": [*self.extractor.parameters(), *self.content.parameters()]}
        if self.style:
            self.parameters["style"] = list(self.style.parameters())
            self.parameters["adversarial"] = list(nn.ModuleList(norms).parameters())
        self.optimizers = {
            name: torch.optim.SGD(own, lr=0.004, momentum=0.9, weight_decay=1e-4)
            for name, own in self.parameters.items()
        }

    def step(self, batch: tuple[Tensor, Tensor]) -> None:
        losses = self._losses(batch[0].contiguous(memory_format=self.layout), batch[1])
        gradients = {}
        for name, loss in losses.items():
            self.optimizers[name].zero_grad()
            own = self.parameters[name]
            loss.backward(retain_graph=name != "content", inputs=own if self.restricted else None)
            if name == "adversarial":
                nn.utils.clip_grad_norm_(own, 0.1)
            gradients[name] = [parameter.grad for parameter in own]
            self.optimizers[name].zero_grad()
        # The steps come last, because torch refuses a backward pass through changed weights.
        for name, loss in losses.items():
            for parameter, gradient in zip(self.parameters[name], gradients[name], strict=True):
                parameter.grad = gradient
            self.optimizers[name].step()
            loss.item()  # their scripts read every loss at every step

    def _losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        features = self.extractor(images)
        if self.style is None:
            return {"content": F.cross_entropy(self.content(features), labels)}
        mean = features.mean((2, 3), keepdim=True)
        deviation = (features.var((2, 3), keepdim=True) + 1e-5).sqrt()
        normalized = (features - mean) / deviation
        other = torch.randperm(len(images), device=images.device)
        alpha = torch.rand(len(images), 1, 1, 1, device=images.device)
        restyled = normalized * deviation[other].lerp(deviation, alpha) + mean[other].lerp(
            mean, alpha
        )
        guess = self.style(normalized[other].detach() * deviation + mean)
        return {
            "style": F.cross_entropy(guess, labels),
            "adversarial": -0.1 * guess.log_softmax(1).mean(),
            "content": F.cross_entropy(self.content(restyled), labels),
        }
