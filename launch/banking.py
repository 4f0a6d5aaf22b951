"""Filling a generator's bank with translations, on all of a run's workers."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import torch

from unstyle.core.generator import Generator
from unstyle.core.locks import BusyError, locked
from unstyle.core.places import Place
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.rendering import render_rows
from unstyle.shards.bank import BankWriter, encode_translation, missing_volumes
from unstyle.shards.cropper import Cropper
from unstyle.shards.loader import SCORING_BATCH, Loader

log = logging.getLogger(__name__)


def fill_bank(parts: Assembly, stop: Callable[[], bool]) -> bool:
    """Write the volumes that the run needs and no earlier run has. Returns False if stopped."""
    job, ranks, data = parts.job, parts.engine.ranks, parts.loader.data
    assert job.generator is not None
    assert job.bank is not None
    with ExitStack() as stack:
        volumes = _claim_volumes(job.bank, job.settings.method.bank, ranks, stop, stack)
        if not volumes:
            return volumes is not None
        generator = Generator.load(job.generator.model)
        translator = generator.translator(parts.loader.device)
        uncached = Cropper(parts.loader.decoder)
        loader = Loader(data, uncached, generator.preprocessing, rank=ranks.rank, ranks=ranks.count)
        stack.enter_context(closing(loader))
        stack.enter_context(
            torch.autocast(loader.device.type, torch.bfloat16, parts.engine.execution.bf16)
        )
        writer = BankWriter(job.bank, volumes, data, stack) if ranks.is_first else None

        # An image's translations take the domains in turn, from one that depends on the image.
        domains = len(generator.domains)
        for domain in (name for name in data.manifest.domains if name in job.sources):
            if writer:
                log.info("Translating %s into %d of the bank's volumes", domain, len(volumes))
            rendered = render_rows(
                translator,
                loader,
                data.rows(domain),
                ranks,
                lambda row: [((row + volume) % domains, [volume, row]) for volume in volumes],
                lambda pixels: [encode_translation(own) for own in pixels[1:]],
            )
            for count, (row, translations) in enumerate(rendered):
                if count % SCORING_BATCH == 0 and ranks.any(stop()):
                    return False
                if writer:
                    writer.add(domain, row, translations)
        if writer:
            writer.finish()
    ranks.any(False)  # no rank opens the bank before it is in place
    return True


def _claim_volumes(
    bank: Place, count: int, ranks: Ranks, stop: Callable[[], bool], stack: ExitStack
) -> list[int] | None:
    """The volumes to write, once no other run is at work on the bank. None if stopped."""

    def claim() -> list[int] | None:
        if missing_volumes(bank, count):
            try:
                stack.enter_context(locked(bank / ".lock", busy="the bank is being filled"))
            except BusyError:
                return None
        return missing_volumes(bank, count)

    waited = False
    while (volumes := ranks.on_first(claim)) is None:
        if ranks.any(stop()):
            break
        if ranks.is_first and not waited:
            log.info("Waiting for another run to fill %s", bank)
        waited = True
        time.sleep(1)
    return volumes
