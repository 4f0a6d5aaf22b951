"""The plain C-StarGAN and a plain DIR, fed by Pillow in a DataLoader."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler
from torchvision import datasets, models, transforms

from benchmarks.plain_stargan import Inputs, PlainGenerator, PlainMapping

_WORKERS = 4


def gan_batches(
    folders: Sequence[Path], image_size: int, batch_size: int, device: torch.device
) -> Iterator[Inputs]:
    """Three images for each one of the batch. Their domains, which cost nothing, are made up."""
    crop = transforms.RandomResizedCrop(image_size, scale=(0.8, 1), ratio=(0.9, 1.1))
    transform = transforms.Compose(
        [
            transforms.RandomApply([crop]),
            transforms.Resize((image_size, image_size)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5),
        ]
    )
    files = ConcatDataset[Tensor]([datasets.ImageFolder(own, transform) for own in folders])
    loader = DataLoader(
        files,
        3 * batch_size,
        sampler=RandomSampler(files, num_samples=10**9),
        num_workers=_WORKERS,
        multiprocessing_context="fork",
        pin_memory=device.type == "cuda",
    )
    for images, labels in loader:
        real, first, second = images.to(device).chunk(3)
        domains, targets = torch.randint(len(folders), (2, batch_size), device=device)
        latent, other = torch.randn(2, batch_size, 16, device=device)
        own = labels[:batch_size].to(device)
        yield Inputs(real, own, domains, targets, (first, second), (latent, other))


class PlainDIR:
    def __init__(
        self, size: int, width: int, domains: int, classes: int, device: torch.device
    ) -> None:
        self.size, self.domains = size, domains
        self.generator = PlainGenerator(size, width).to(device)
        self.mapping = PlainMapping(8 * width, domains).to(device)
        self.classifier: nn.Module = models.resnet18(num_classes=classes).to(device).eval()
        self.optimizer = torch.optim.Adam(self.classifier.parameters(), 5e-5)

    def step(self, batch: tuple[Tensor, Tensor]) -> None:
        images, labels = batch
        with torch.no_grad():
            domains = torch.randint_like(labels, self.domains)
            style = self.mapping(torch.randn(len(images), 16, device=images.device), domains)
            fake = self.generator(F.interpolate(images, self.size, mode="bilinear"), style)
            fake = F.interpolate(fake.clamp(-1, 1), images.shape[-1], mode="bilinear")
        logits = self.classifier(images)
        gaps = logits.softmax(1) - self.classifier(fake).softmax(1)
        loss = F.cross_entropy(logits, labels) + gaps.abs().sum(1).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        loss.item()
