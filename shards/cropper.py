"""From files to square crops, decoding each file only once if there is room to keep it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from unstyle.shards.augmentation import Boxes, Sizes
from unstyle.shards.decoders import LARGEST_CALL, Decoder
from unstyle.shards.decoders.pillow import PillowDecoder, decode_file
from unstyle.shards.reduction import Reductions, decode_reduced, reduced_boxes
from unstyle.shards.resizing import crop_images
from unstyle.shards.torch_threads import lone_threads

Reader = Callable[[int], bytes]  # from a key to a file
_Key = tuple[int, int]  # that key, and the reduction

_PIXELS_IN_A_CALL = 2**26  # so that a batch of large photographs is never all decoded at once
_TENSOR_OVERHEAD = 1024  # bytes, which count where images are tiny


class Cropper:
    """Keeps decoded images on the decoder's device, up to `cache_bytes`.

    The first to come stay: every image is read once an epoch, so none is worth more than another.
    A kept image goes through the same resizing, so the cache never changes a result.
    """

    def __init__(self, decoder: Decoder, cache_bytes: int = 0) -> None:
        self.decoder = decoder
        self._room = cache_bytes
        self._threads = torch.get_num_threads()
        self._kept: defaultdict[Reader, dict[_Key, Tensor]] = defaultdict(dict)
        self._kept_crops: dict[object, Tensor] = {}

    def crop(
        self,
        read: Reader,
        keys: Sequence[int],
        sizes: Sizes,
        boxes: Boxes,
        size: int,
        reductions: Reductions | None = None,
    ) -> Tensor:
        """uint8 [N, size, size, 3]. `sizes` are those of the images that `keys` name."""
        if reductions is None or self.decoder.device.type != "cpu":
            reductions = np.ones(len(keys), np.int64)
        wanted = list(zip(keys, reductions.tolist(), strict=True))
        boxes, calls = reduced_boxes(boxes, reductions), _calls(sizes // reductions[:, None])
        crops = [crop_images(self._decoded(read, wanted[own]), boxes[own], size) for own in calls]
        return crops[0] if len(crops) == 1 else torch.cat(crops)

    def recurring_crop(
        self, read: Reader, keys: Sequence[int], sizes: Sizes, boxes: Boxes, size: int
    ) -> Tensor:
        """As `crop`, for a batch that will be asked for again. That is kept, and not its images."""
        name = read, tuple(keys), boxes.tobytes(), size
        if name in self._kept_crops:
            return self._kept_crops[name]
        if isinstance(self.decoder, PillowDecoder):
            crops = self._crop_singly(read, keys, boxes, size)
        else:
            crops = Cropper(self.decoder).crop(read, keys, sizes, boxes, size)
        if crops.nbytes <= self._room:
            self._kept_crops[name] = crops
            self._room -= crops.nbytes
        return crops

    def _crop_singly(self, read: Reader, keys: Sequence[int], boxes: Boxes, size: int) -> Tensor:
        """A thread resizes what it has just decoded, so that none waits for another's image."""

        def crop(key: int, box: Boxes) -> Tensor:
            return crop_images([decode_file(read(key))], box[None], size)

        with lone_threads(self._threads) as pool:
            return torch.cat(list(pool.map(crop, keys, boxes)))

    def _decoded(self, read: Reader, keys: Sequence[_Key]) -> list[Tensor]:
        kept, fresh = self._kept[read], dict[_Key, Tensor]()
        missing = [key for key in dict.fromkeys(keys) if key not in kept]
        if whole := [key for key in missing if key[1] == 1]:
            images = self.decoder.decode([read(key) for key, _ in whole])
            fresh |= zip(whole, images, strict=True)
        if large := [key for key in missing if key[1] > 1]:
            with lone_threads(self._threads) as pool:
                reduced = pool.map(lambda key: decode_reduced(read(key[0]), key[1]), large)
                fresh |= zip(large, reduced, strict=True)
        for key, image in fresh.items():
            if (cost := image.nbytes + _TENSOR_OVERHEAD) <= self._room:
                kept[key] = image.clone()  # or it would keep its whole batch
                self._room -= cost
        return [fresh[key] if key in fresh else kept[key] for key in keys]


def _calls(sizes: Sizes) -> Iterator[slice]:
    start = pixels = 0
    for end, area in enumerate(sizes.prod(1).tolist(), start=1):
        pixels += area
        if end == len(sizes) or end - start == LARGEST_CALL or pixels >= _PIXELS_IN_A_CALL:
            yield slice(start, end)
            start, pixels = end, 0
