"""Shards and runs in a real S3 server."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.object_store import ObjectStore
from tests.support import TINY, TINY_GAN, start, train_command, untimed, wait_until
from unstyle import InputError, TrainingError, evaluate, inspect, monitor, pack, report, train
from unstyle.core.locks import BusyError, locked
from unstyle.core.places import RemotePath, locate
from unstyle.monitoring.journal import read_journal
from unstyle.shards.dataset import ShardSet

DATA = "s3://bucket/shards"
GAN = TINY | {key: value for key, value in TINY_GAN.items() if key != "method"}


@pytest.fixture(scope="module", autouse=True)
def store(images, tmp_path_factory):
    server = ObjectStore(tmp_path_factory.mktemp("store"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        patch.setenv("UNSTYLE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("unstyle.shards.writer.SHARD_BYTES", 30_000)
        try:
            server.start()
            pack(images, DATA)
            server.twin = tmp_path_factory.mktemp("twin")  # the same shards on a disk
            pack(images, server.twin)
            yield server
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSTYLE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def downloads(monkeypatch):
    """The names of the shards that this process fetches."""
    names, download = [], RemotePath.download

    def noted(self, local):
        names.extend([self.name] * self.name.endswith(".tar"))
        download(self, local)

    monkeypatch.setattr(RemotePath, "download", noted)
    return names


def train_gan(data, out, **settings):
    return train("cstargan", data=data, target="striped", out=out, settings=GAN | settings)


def assert_same_run(first, second):
    first, second = locate(first), locate(second)
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()
    journals = [untimed(read_journal(own / "metrics.jsonl")) for own in (first, second)]
    assert journals[0] == journals[1] != []


def test_a_store_serves_as_a_folder_does(store, images, tmp_path, downloads):
    assert inspect(DATA, verify=True) == inspect(store.twin)
    settings = TINY | {"method.bank": 1} | {f"generator.{k}": v for k, v in GAN.items()}
    for data, out in ((DATA, "s3://bucket/runs/dir"), (store.twin, tmp_path / "dir")):
        result = train("dir", data=data, target="striped", out=out, settings=settings)
    assert_same_run("s3://bucket/runs/dir", tmp_path / "dir")
    assert len(downloads) == inspect(DATA)["shards"] + len(list(tmp_path.glob("dir/**/*.tar")))
    scores = evaluate("s3://bucket/runs/dir", data=DATA)
    assert scores["striped"]["accuracy"] == result["target_accuracy"]
    assert b"image/png" in report("s3://bucket/runs").page.read_bytes()
    assert (monitor("s3://bucket/runs", out=tmp_path / "servers") / "compose.yaml").exists()
    with pytest.raises(InputError, match="already holds a data set"):
        pack(images, DATA)


def test_readers_on_a_node_fetch_a_shard_once(downloads):
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: ShardSet(locate(DATA)).read(0), range(6)))) == 1
    assert downloads == ["shard-000000.tar"]


def test_data_past_the_cache_is_read_shard_by_shard(store, cache, tmp_path, downloads, monkeypatch):
    data = ShardSet(store.twin)
    sources = data.shards(["flat", "neon", "speckled"])
    room = 7 * max(shard.bytes for shard in sources)
    assert room < 0.7 * sum(shard.bytes for shard in sources)
    monkeypatch.setenv("UNSTYLE_CACHE_GB", str(room / 1e9))
    settings = TINY | {"steps": 18, "batch_size": 6, "cache_gb": 0}  # one epoch
    train("erm", data=DATA, target="striped", out=tmp_path / "remote", settings=settings)
    assert sum(path.stat().st_size for path in cache.glob("*.cached")) <= room
    # Once to train, and once for each of two scorings; unwindowed, most images would cost a fetch.
    assert max(map(downloads.count, downloads)) <= 4

    settings |= {"shuffle_shards": 1}
    train("erm", data=store.twin, target="striped", out=tmp_path / "local", settings=settings)
    assert_same_run(tmp_path / "remote", tmp_path / "local")
    monkeypatch.setenv("UNSTYLE_CACHE_GB", "1")  # the run keeps the order that it began with
    del settings["shuffle_shards"]
    train("erm", data=DATA, target="striped", out=tmp_path / "remote", settings=settings)


def test_damage_in_the_cache_heals_and_damage_in_the_store_is_named(images, cache, downloads):
    data = ShardSet(locate(DATA))
    image = data.read(0)
    [copy] = cache.glob(f"{data.shard_of(0).sha256}*")
    copy.write_bytes(bytes(copy.stat().st_size))
    with pytest.raises(InputError, match="repeat the command"):
        data.read(0)
    assert data.read(0) == image

    pack(images, "s3://bucket/rotten")
    inspect("s3://bucket/rotten", verify=True)  # which leaves good copies on this node
    downloads.clear()
    locate("s3://bucket/rotten/shard-000001.tar").write_bytes(b"rot")
    with pytest.raises(InputError, match=r"rotten/shard-000001\.tar is damaged"):
        inspect("s3://bucket/rotten", verify=True)
    assert downloads.count("shard-000001.tar") == 3


def test_a_lease_refuses_a_rival_and_outlives_no_holder(monkeypatch):
    monkeypatch.setattr("unstyle.core.locks.LEASE_SECONDS", 2.0)
    lock, entered = locate("s3://bucket/lock"), threading.Event()
    with locked(lock, busy=None), pytest.raises(BusyError), locked(lock, busy="taken"):
        entered.set()
    assert not entered.is_set()
    assert not lock.exists()
    lock.write_bytes(f"dead {(expiry := time.time() + 1)}".encode())
    with locked(lock, busy="taken"):
        assert time.time() > expiry


def test_an_outage_is_one_line_and_a_repeat_recovers(store, tmp_path):
    out, settings = "s3://bucket/outage", {"steps": 30, "checkpoint_every": 3}
    with start(train_command(DATA, out, **TINY_GAN | settings)) as process:
        wait_until(lambda: (locate(out) / "checkpoints").glob("step-*"), process)
        store.kill()
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("unstyle: cannot use s3://bucket/outage/")
    with pytest.raises(TrainingError, match="check the store"):  # and not "holds no model"
        evaluate(out, data=DATA)

    store.start()
    train_gan(DATA, out, **settings)
    assert b"Resuming after step" in (locate(out) / "train.log").read_bytes()
    train_gan(store.twin, tmp_path / "unbroken", **settings)
    assert_same_run(out, tmp_path / "unbroken")
