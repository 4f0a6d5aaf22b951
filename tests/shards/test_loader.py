from contextlib import closing

import numpy as np
import pytest
import torch

from tests.support import encode, picture, write_files
from unstyle import pack
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards import cropper
from unstyle.shards.augmentation import AugmentOptions
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet
from unstyle.shards.decoders import open_decoder
from unstyle.shards.loader import Loader, Supply
from unstyle.shards.order import Pool


class CountingShards(ShardSet):
    reads = 0

    def read(self, row):
        self.reads += 1
        return super().read(row)


def open_loader(data, decoder="dali", cache_bytes=0, **options):
    cropper = Cropper(open_decoder(decoder, torch.device("cpu")), cache_bytes)
    return closing(Loader(data, cropper, Preprocessing(24, 27), **options))


def load(data, steps, seed=0, **options):
    """The images, labels and domains of these steps' batches."""
    supply = Supply(
        [Pool(data.rows(name)) for name in ("flat", "neon", "speckled")], 24, np.arange(4)
    )
    with open_loader(data, **options) as loader:
        batches = loader.training_batches({"source": supply}, AugmentOptions(), seed, steps)
        return [{k: v for k, v in vars(b["source"]).items() if v is not None} for b in batches]


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_training_decodes_large_images_reduced(tmp_path):
    large = encode(picture(400, 400), "JPEG")
    files = {f"{name}/{n}/1.jpg": large for name in ("flat", "neon", "speckled") for n in (0, 1)}
    pack(write_files(tmp_path / "in", files), tmp_path / "out")
    data = CountingShards(tmp_path / "out")
    load(data, range(1, 4), cache_bytes=400 * 400 * 3)  # room for all six only if they are reduced
    assert data.reads == 6


def test_a_batch_depends_only_on_the_seed_and_the_step(shards):
    data = ShardSet(shards)
    from_the_start = load(data, range(1, 9))
    assert_same(load(data, range(7, 9)), from_the_start[6:])
    assert not torch.equal(
        load(data, range(1, 2), seed=1)[0]["images"], from_the_start[0]["images"]
    )


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_share_out_the_same_batch(shards, ranks):
    data = ShardSet(shards)
    [whole] = load(data, range(5, 6))
    shares = [load(data, range(5, 6), rank=rank, ranks=ranks)[0] for rank in range(ranks)]
    joined = {key: torch.cat([share[key] for share in shares]) for key in whole}
    torch.testing.assert_close(joined, whole, atol=1e-5, rtol=0)
    assert all(np.ptp(share["domains"].bincount().numpy()) <= 1 for share in shares)


@pytest.mark.parametrize("decoder", ["dali", "torchvision"])
def test_the_cache_saves_decoding_and_changes_nothing(shards, decoder):
    three_epochs = range(1, 16)
    one_image = 48 * 48 * 3 + 1024
    expected = load(ShardSet(shards), three_epochs, decoder=decoder)
    for room, reads in ((10**9, 120), (50 * one_image, 120 + 2 * 70)):
        data = CountingShards(shards)
        assert_same(load(data, three_epochs, decoder=decoder, cache_bytes=room), expected)
        assert data.reads == reads


def test_decoding_in_pieces_changes_nothing(shards, monkeypatch):
    expected = load(ShardSet(shards), range(1, 3))
    monkeypatch.setattr(cropper, "_PIXELS_IN_A_CALL", 5 * 48 * 48)
    assert_same(load(ShardSet(shards), range(1, 3)), expected)


def test_an_unlabelled_stream_carries_no_labels(shards):
    data = ShardSet(shards)
    supplies = {"target": Supply([Pool(data.rows("striped"))], 6, labels=None)}
    with open_loader(data) as loader:
        [batch] = loader.training_batches(supplies, AugmentOptions(), 0, range(1, 2))
    assert batch["target"].labels is None
    assert len(batch["target"].images) == 6


@pytest.mark.parametrize(("count", "ranks"), [(131, 1), (131, 2), (131, 3), (2, 4)])
def test_scoring_gives_each_image_exactly_once(shards, count, ranks):
    data = ShardSet(shards)
    found = []
    for rank in range(ranks):
        with open_loader(data, rank=rank, ranks=ranks) as loader:
            for images, labels in loader.scoring_batches(np.arange(count)):
                found += zip((i.numpy().tobytes() for i in images), labels.tolist(), strict=True)
    assert len(set(found)) == len(found) == count
    assert sorted(label for _, label in found) == sorted(data.index["label"][:count])


def test_scoring_again_reads_nothing(shards):
    data = CountingShards(shards)
    with open_loader(data, cache_bytes=10**6) as loader:
        first, other, again = (
            next(loader.scoring_batches(data.rows(name)))[0] for name in ("flat", "neon", "flat")
        )
    assert data.reads == 80
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
