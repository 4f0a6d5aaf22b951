"""What a process keeps from one run to the next: opened data, and decoded images."""

from functools import cache

import torch

from unstyle.core.places import Place
from unstyle.launch.job import Job
from unstyle.shards.bank import Bank
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet
from unstyle.shards.decoders import open_decoder


class Workspace:
    def __init__(self, *opened: ShardSet) -> None:
        # The cropper knows an image by the object that read it, so those are kept too.
        self._data = {data.folder: data for data in opened}
        self.bank = cache(Bank)
        self._croppers: dict[object, Cropper] = {}

    def data(self, folder: Place) -> ShardSet:
        if folder not in self._data:
            self._data[folder] = ShardSet(folder)
        return self._data[folder]

    def cropper(self, job: Job, device: torch.device) -> Cropper:
        key = job.settings.decoder, job.settings.cache_gb, device
        if key not in self._croppers:
            self._croppers.clear()
            decoder = open_decoder(job.settings.decoder, device)
            self._croppers[key] = Cropper(decoder, _cache_bytes(job, device))
        return self._croppers[key]


def _cache_bytes(job: Job, device: torch.device) -> int:
    wanted = int(job.settings.cache_gb * 1e9)
    if device.type == "cuda":
        return min(wanted, int(torch.cuda.mem_get_info(device)[0] * job.seat.gpu_share / 4))
    return wanted // job.seat.neighbours  # they share the machine's memory
