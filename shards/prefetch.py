"""Fetching a store's shards before a step needs them."""

from concurrent.futures import Future, ThreadPoolExecutor

from unstyle.core.places import RemotePath
from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.format import StoredFile


class Prefetcher:
    """A failure here is dropped: the read that needs the shard tries again, and reports."""

    def __init__(self, data: ShardSet) -> None:
        self._data = data
        self._threads = ThreadPoolExecutor(2, "unstyle-prefetch")
        self._pending: dict[StoredFile, Future[None]] = {}

    def expect(self, rows: Rows) -> None:
        if not isinstance(self._data.folder, RemotePath):
            return
        self._pending = {shard: own for shard, own in self._pending.items() if not own.done()}
        for shard in set(map(self._data.shard_of, rows.tolist())) - self._pending.keys():
            self._pending[shard] = self._threads.submit(self._data.fetch, shard)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
