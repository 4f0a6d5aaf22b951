"""Translating images into pixels, in styles that are a function of a key."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unstyle.core.networks.stargan import LATENT_WIDTH, Translator, to_signed
from unstyle.core.ranks import Ranks
from unstyle.shards.dataset import Rows
from unstyle.shards.loader import SCORING_BATCH, Loader

Pixels = NDArray[np.uint8]  # [H, W, 3]
Wish = tuple[int, Sequence[int]]  # a domain, and the key that seeds a latent vector


def wished_styles(translator: Translator, wishes: Sequence[Sequence[Wish]]) -> Tensor:
    """[S, N, width], from S wishes for each of N images."""
    flat = [wish for column in zip(*wishes, strict=True) for wish in column]
    latents = [np.random.default_rng(key).standard_normal(LATENT_WIDTH) for _, key in flat]
    device = next(translator.parameters()).device
    styles = translator.mapping(
        torch.tensor(np.array(latents), dtype=torch.float32, device=device),
        torch.tensor([domain for domain, _ in flat], device=device),
    )
    return styles.unflatten(0, (-1, len(wishes)))


def to_pixels(signed: Tensor) -> Pixels:
    return signed.add(1).mul_(127.5).round_().byte().movedim(-3, -1).cpu().numpy()


def render_rows[T](
    translator: Translator,
    loader: Loader,
    rows: Rows,
    ranks: Ranks,
    wishes: Callable[[int], Sequence[Wish]],
    convert: Callable[[Sequence[Pixels]], T],
) -> Iterator[tuple[int, T]]:
    """For each row in order, `convert` of its image followed by its translations.

    The ranks share the work, and each sees all of the results.
    """
    for start in range(0, len(rows), SCORING_BATCH * ranks.count):
        part = rows[start : start + SCORING_BATCH * ranks.count]
        own, done = loader.own_rows(part).tolist(), {}
        for images, _ in loader.scoring_batches(part):  # one, or none
            real = to_signed(images)
            fakes = translator(real, wished_styles(translator, [wishes(row) for row in own]))
            pixels = to_pixels(torch.cat([real[None], fakes]).transpose(0, 1))
            done = {row: convert(list(each)) for row, each in zip(own, pixels, strict=True)}
        everyones = {row: value for share in ranks.gather(done) for row, value in share.items()}
        yield from ((row, everyones[row]) for row in part.tolist())
