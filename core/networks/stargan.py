"""The networks of StarGAN v2 (Choi et al., CVPR 2020). Pixels run from −1 to 1."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.method import Compilable
from unstyle.core.networks.stargan_blocks import SLOPE, DecoderBlock, EncoderBlock, InstanceNorm
from unstyle.core.options import CONTENT_SIZE
from unstyle.core.preprocessing import Preprocessing

View = Preprocessing | type[Preprocessing]  # the class holds ImageNet's normalization

LATENT_WIDTH = 16
STYLE_WIDTH = 64
_TRUNK_SIZE = 4
_PIXELS_AT_ONCE = {"cpu": 2**17, "cuda": 2**21}


@dataclass(frozen=True)
class Shape:
    """`width` is that of the first layer. Each halving doubles it, up to eight times."""

    image_size: int
    width: int
    domains: int
    content_size: int = CONTENT_SIZE

    @property
    def widest(self) -> int:
        return 8 * self.width

    def widths(self, down_to: int) -> list[int]:
        sizes = (self.image_size // down_to).bit_length()
        return [min(self.width << halvings, self.widest) for halvings in range(sizes)]


class ContentEncoder(Compilable):
    """F in the DIR paper."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths = shape.widths(shape.content_size)
        self.layers = nn.Sequential(
            nn.Conv2d(3, shape.width, 3, padding=1),
            *(EncoderBlock(a, b, halves=True, normalizes=True) for a, b in pairwise(widths)),
            *(EncoderBlock(w, w, halves=False, normalizes=True) for w in 2 * widths[-1:]),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class Decoder(Compilable):
    """G: from content and a style to an image."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths = shape.widths(shape.content_size)[::-1]
        self.blocks = nn.ModuleList(
            [DecoderBlock(w, w, STYLE_WIDTH, doubles=False) for w in 2 * widths[:1]]
            + [DecoderBlock(a, b, STYLE_WIDTH, doubles=True) for a, b in pairwise(widths)]
        )
        self.to_pixels = nn.Sequential(
            InstanceNorm(shape.width),
            nn.LeakyReLU(SLOPE, inplace=True),
            nn.Conv2d(shape.width, 3, 1),
        )

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        for block in self.blocks:
            content = block(content, style)
        return self.finish(content).float()

    def finish(self, features: Tensor) -> Tensor:
        return self.to_pixels(features)


class Mapping(nn.Module):
    """T: from a Gaussian vector to a style of a domain."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.widest

        def hidden() -> list[nn.Module]:
            return [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU())]

        self.shared = nn.Sequential(nn.Linear(LATENT_WIDTH, width), nn.ReLU(), *hidden())
        self.heads = nn.ModuleList(
            nn.Sequential(*hidden(), nn.Linear(width, STYLE_WIDTH)) for _ in range(shape.domains)
        )

    def forward(self, latents: Tensor, domains: Tensor) -> Tensor:
        shared = self.shared(latents)
        return _of_domains(torch.stack([head(shared) for head in self.heads], dim=1), domains)


class Reader(nn.Module):
    """From an image to `outputs` numbers: the body of E, D and C."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        widths = shape.widths(_TRUNK_SIZE)
        self.layers = nn.Sequential(
            nn.Conv2d(3, shape.width, 3, padding=1),
            *(EncoderBlock(a, b, halves=True, normalizes=False) for a, b in pairwise(widths)),
            nn.LeakyReLU(SLOPE),
            nn.Flatten(),  # a 4×4 convolution of a 4×4 map is a linear layer
            nn.Linear(_TRUNK_SIZE**2 * widths[-1], widths[-1]),
            nn.LeakyReLU(SLOPE),
            nn.Linear(widths[-1], outputs),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).float()


class DomainReader(nn.Module):
    """A reader with a head for each domain: E, and with one output, D."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.reader = Reader(shape, shape.domains * outputs)

    def forward(self, images: Tensor, domains: Tensor) -> Tensor:
        return _of_domains(self.reader(images).unflatten(1, (-1, self.outputs)), domains)


class StyleEncoder(DomainReader, Compilable):
    """E. The discriminator is not `Compilable`, since R1 differentiates it twice."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, STYLE_WIDTH)


class Translator(nn.Module):
    """The four networks that translate images."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.content = ContentEncoder(shape)
        self.decoder = Decoder(shape)
        self.mapping = Mapping(shape)
        self.style = StyleEncoder(shape)

    @torch.no_grad()
    def forward(self, images: Tensor, styles: Tensor) -> Tensor:
        """[S, N, 3, H, W]: each image in its S `styles`, [S, N, width], a few at a time."""
        at_once = max(1, _PIXELS_AT_ONCE[images.device.type] // images.shape[2:].numel())
        parts = []
        for part, own in zip(images.split(at_once), styles.split(at_once, dim=1), strict=True):
            content = self.content(part)
            parts.append(torch.stack([self.decoder(content, style) for style in own]))
        return torch.cat(parts, dim=1).clamp_(-1, 1)

    def at_random(self, images: Tensor, count: int, view: View = Preprocessing) -> Tensor:
        """A classifier's inputs, each in `count` random styles of random domains."""
        domains = torch.randint(self.shape.domains, (count * len(images),), device=images.device)
        styles = self.mapping(draw_latents(domains), domains).unflatten(0, (count, -1))
        fakes = self(_resized(to_signed(images, view), self.shape.image_size), styles).flatten(0, 1)
        views = from_signed(_resized(fakes, images.shape[-1]), view)
        return views.contiguous(memory_format=torch.channels_last).unflatten(0, (count, -1))


def draw_latents(domains: Tensor) -> Tensor:
    return torch.randn(len(domains), LATENT_WIDTH, device=domains.device)


def initialize(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def to_signed(images: Tensor, view: View = Preprocessing) -> Tensor:
    """From the loader's normalization to pixels from −1 to 1."""
    scale, shift = _signed_scale_and_shift(images.device, view.mean, view.std)
    return images * scale + shift


def from_signed(images: Tensor, view: View = Preprocessing) -> Tensor:
    scale, shift = _signed_scale_and_shift(images.device, view.mean, view.std)
    return (images - shift) / scale


@cache  # a recorded step can copy nothing from the host
@torch.inference_mode(False)
def _signed_scale_and_shift(
    device: torch.device, mean: tuple[float, ...], std: tuple[float, ...]
) -> tuple[Tensor, Tensor]:
    scale, shift = 2 * torch.tensor([std, mean], device=device).view(2, 3, 1, 1)
    return scale, shift - 1


def _resized(images: Tensor, size: int) -> Tensor:
    if images.shape[-1] == size:
        return images
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def _of_domains(every: Tensor, domains: Tensor) -> Tensor:
    """From [N, domains, width], each row's own. Running every head keeps shapes fixed."""
    return every.take_along_dim(domains.view(-1, 1, 1), dim=1).squeeze(1).float()
