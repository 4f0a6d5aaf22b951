"""C-StarGAN as its papers describe it: float32, NCHW, and nothing shared or rewritten.

It imports nothing of unstyle. It is the baseline for speed, and the tests' reference for results.
"""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _act(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2)


def _select(x: Tensor, domains: Tensor) -> Tensor:
    return x[torch.arange(len(x), device=x.device), domains]


class _Down(nn.Module):
    def __init__(self, a: int, b: int, pool: bool, norm: bool) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(2) if pool else nn.Identity()
        self.norm_1 = nn.InstanceNorm2d(a, affine=True) if norm else nn.Identity()
        self.conv_1 = nn.Conv2d(a, a, 3, padding=1)
        self.norm_2 = deepcopy(self.norm_1)
        self.conv_2 = nn.Conv2d(a, b, 3, padding=1)
        self.skip = nn.Conv2d(a, b, 1, bias=False) if a != b else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.pool(self.conv_1(_act(self.norm_1(x))))
        return (self.conv_2(_act(self.norm_2(y))) + self.pool(self.skip(x))) / math.sqrt(2)


class _Up(nn.Module):
    def __init__(self, a: int, b: int, upsample: bool) -> None:
        super().__init__()
        self.up = nn.Upsample(scale_factor=2) if upsample else nn.Identity()
        self.style_1, self.conv_1 = nn.Linear(64, 2 * a), nn.Conv2d(a, b, 3, padding=1)
        self.style_2, self.conv_2 = nn.Linear(64, 2 * b), nn.Conv2d(b, b, 3, padding=1)
        self.skip = nn.Conv2d(a, b, 1, bias=False) if a != b else nn.Identity()

    def forward(self, x: Tensor, s: Tensor) -> Tensor:
        def adain(x: Tensor, linear: nn.Module) -> Tensor:
            gamma, beta = linear(s).view(len(x), 2, -1, 1, 1).unbind(1)
            return (1 + gamma) * F.instance_norm(x) + beta

        y = self.conv_1(self.up(_act(adain(x, self.style_1))))
        return (self.conv_2(_act(adain(y, self.style_2))) + self.skip(self.up(x))) / math.sqrt(2)


def _steps(width: int, count: int) -> list[tuple[int, int]]:
    return [(width * min(2**n, 8), width * min(2 ** (n + 1), 8)) for n in range(count)]


class PlainGenerator(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        steps = _steps(width, int(math.log2(size)) - 4)
        top = steps[-1][1] if steps else width
        self.f = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1),
            *[_Down(a, b, pool=True, norm=True) for a, b in steps],
            *[_Down(top, top, pool=False, norm=True) for _ in range(2)],
        )
        self.g = nn.ModuleList([_Up(top, top, upsample=False) for _ in range(2)])
        self.g.extend(_Up(b, a, upsample=True) for a, b in reversed(steps))
        self.norm, self.rgb = nn.InstanceNorm2d(width, affine=True), nn.Conv2d(width, 3, 1)

    def forward(self, x: Tensor, s: Tensor) -> Tensor:
        x = self.f(x)
        for block in self.g:
            x = block(x, s)
        return self.rgb(_act(self.norm(x)))


class PlainMapping(nn.Module):
    def __init__(self, width: int, domains: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, width) for a in (16, width, width, width))
        self.branches = nn.ModuleList(
            nn.Linear(width, b) for _ in range(domains) for b in (width, width, width, 64)
        )

    def forward(self, z: Tensor, domains: Tensor) -> Tensor:
        for layer in self.layers:
            z = layer(z).relu()
        styles = []
        for first in range(0, len(self.branches), 4):
            a, b, c, last = self.branches[first : first + 4]
            styles.append(last(c(b(a(z).relu()).relu()).relu()))
        return _select(torch.stack(styles, dim=1), domains)


def _trunk(size: int, width: int, *shape: int) -> nn.Module:
    steps = _steps(width, int(math.log2(size)) - 2)
    top = steps[-1][1]
    return nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1),
        *[_Down(a, b, pool=True, norm=False) for a, b in steps],
        *(nn.LeakyReLU(0.2), nn.Conv2d(top, top, 4), nn.LeakyReLU(0.2), nn.Flatten()),
        *(nn.Linear(top, math.prod(shape)), nn.Unflatten(1, shape)),
    )


@dataclass(frozen=True)
class Inputs:
    real: Tensor
    labels: Tensor
    domains: Tensor
    targets: Tensor
    references: tuple[Tensor, Tensor]
    latents: tuple[Tensor, Tensor]


def _adam(name: str, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, 1e-6 if name == "T" else 1e-4, (0.0, 0.99), 1e-8, 1e-4)


class PlainStarGAN(nn.Module):
    def __init__(
        self,
        size: int,
        width: int,
        domains: int,
        classes: int,
        optimizer: Callable[[str, Iterable[nn.Parameter]], torch.optim.Optimizer] = _adam,
        ema: float = 0.999,
        diversity_steps: int = 100_000,
    ) -> None:
        super().__init__()
        self.G = PlainGenerator(size, width)
        self.T = PlainMapping(8 * width, domains)
        self.E = _trunk(size, width, domains, 64)
        self.D = _trunk(size, width, domains)
        self.average = deepcopy(nn.ModuleList([self.G, self.T, self.E]))
        self.C = _trunk(size, width, classes)
        self.optimizers = {
            name: optimizer(name, getattr(self, name).parameters()) for name in "GTEDC"
        }
        self.ema, self.diversity, self.diversity_steps = ema, 1.0, diversity_steps

    def step(self, batch: Inputs) -> dict[str, float]:
        """One iteration. Returns its weighted losses."""
        x, t = batch.real, batch.targets
        guides: dict[str, Callable[[int], Tensor]] = {
            "latent": lambda n: self.T(batch.latents[n], t),
            "reference": lambda n: _select(self.E(batch.references[n]), t),
        }
        report = self._update("C", "", classifier=F.cross_entropy(self.C(x), batch.labels))
        for name, style in guides.items():
            real = x.detach().requires_grad_()
            logit = _select(self.D(real), batch.domains)
            [slope] = torch.autograd.grad(logit.sum(), real, create_graph=True)
            with torch.no_grad():
                fake = self.G(x, style(0))
            report |= self._update(
                "D",
                f"{name}_",
                real=-F.logsigmoid(logit).mean(),
                fake=-F.logsigmoid(-_select(self.D(fake), t)).mean(),
                r1=slope.flatten(1).pow(2).sum(1).mean() / 2,
            )
        for (name, style), stepped in zip(guides.items(), ("GTE", "G"), strict=True):
            s = style(0)
            fake, other = self.G(x, s), self.G(x, style(1)).detach()
            losses = {
                "adversarial": -F.logsigmoid(_select(self.D(fake), t)).mean(),
                "style": (_select(self.E(fake), t) - s).abs().mean(),
                "diversity": -self.diversity * (fake - other).abs().mean(),
                "cycle": (self.G(fake, _select(self.E(x), batch.domains)) - x).abs().mean(),
                "class": 0.1 * F.cross_entropy(self.C(fake), batch.labels),
            }
            report |= self._update(stepped, f"{name}_", **losses)
        live = nn.ModuleList([self.G, self.T, self.E]).parameters()
        for average, parameter in zip(self.average.parameters(), live, strict=True):
            average.data = self.ema * average.data + (1 - self.ema) * parameter.data
        self.diversity = max(0.0, self.diversity - 1 / self.diversity_steps)
        return report

    def _update(self, networks: str, prefix: str, **losses: Tensor) -> dict[str, float]:
        self.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        for name in networks:
            self.optimizers[name].step()
        return {prefix + name: loss.item() for name, loss in losses.items()}
