import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unstyle.shards.dataset import ShardSet
from unstyle.shards.order import Pool, batch_rows, permute
from unstyle.shards.splits import SplitOptions, source_rows

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
seeds = st.integers(0, 2**63 - 1)
WHOLE = slice(None)


@seeded
@given(st.integers(1, 3000), seeds, st.integers(0, 10**6))
def test_permute_is_a_permutation(size, seed, epoch):
    assert sorted(permute(np.arange(size), size, [seed], epoch)) == list(range(size))


def test_every_image_is_equally_likely_at_every_place():
    size, epochs = 20, 4000
    places = np.tile(np.arange(size), epochs)
    counts = np.zeros((size, size))
    np.add.at(counts, (places, permute(places, size, [0], np.arange(epochs).repeat(size))), 1)
    chi_square = ((counts - epochs / size) ** 2 / (epochs / size)).sum()
    assert chi_square < 500  # about 380 for a uniform draw, give or take 28


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 20), seeds)
def test_batches_are_balanced_and_each_epoch_is_whole(sizes, batch_size, seed):
    pools = [100 * number + np.arange(size) for number, size in enumerate(sizes)]
    batches = [
        batch_rows([*map(Pool, pools)], [seed], step, batch_size, WHOLE) for step in range(1, 16)
    ]
    for rows, origins in batches:
        assert (rows // 100 == origins).all()
        assert np.ptp(np.bincount(origins, minlength=len(pools))) <= 1
    rows = np.concatenate([rows for rows, _ in batches])
    for number, pool in enumerate(pools):
        own = rows[rows // 100 == number]
        for epoch in own[: len(own) // len(pool) * len(pool)].reshape(-1, len(pool)):
            assert sorted(epoch) == list(pool)


@seeded
@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 4), seeds)
def test_windows_give_whole_epochs_and_never_return_to_a_shard(sizes, window, seed):
    shard_of = np.repeat(np.arange(len(sizes)), sizes)
    pool = Pool(np.arange(sum(sizes)), window, np.cumsum(sizes) - sizes)
    stream = pool.at(np.arange(3 * len(pool)), [seed])
    assert [pool.at(np.array([place]), [seed])[0] for place in (0, len(stream) - 1)] == [
        stream[0],
        stream[-1],
    ]
    for epoch in stream.reshape(3, -1):
        assert sorted(epoch) == list(pool.rows)
        for place in range(len(epoch)):
            begun, unfinished = set(shard_of[epoch[: place + 1]]), set(shard_of[epoch[place:]])
            assert len(begun & unfinished) <= window


def test_windows_mix_their_shards_anew_in_each_epoch():
    pool = Pool(np.arange(400), 2, np.arange(0, 400, 50))
    first_batches = pool.at(np.arange(2000), [0]).reshape(5, 400)[:, :30] // 50
    assert all(len(set(batch)) == 2 for batch in first_batches)
    assert len({frozenset(batch) for batch in first_batches}) > 2


def test_the_order_changes_with_the_seed_and_the_epoch():
    orders = {
        tuple(batch_rows([Pool(np.arange(50))], [seed], step, 50, WHOLE)[0])
        for seed in (0, 1, 2)
        for step in (1, 2, 3)
    }
    assert len(orders) == 9


def test_a_seeded_fraction_is_held_out(shards):
    data = ShardSet(shards)
    training, validation = source_rows(data, "neon", SplitOptions(fraction=0.25))
    assert len(validation) == 10
    assert sorted([*training, *validation]) == list(data.rows("neon"))
    assert set(validation) != set(source_rows(data, "neon", SplitOptions(fraction=0.25, seed=1))[1])
