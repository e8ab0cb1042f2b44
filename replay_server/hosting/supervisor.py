"""Keeping one shard and its private Redis running on this machine."""

from contextlib import ExitStack
from typing import NamedTuple

from replay_server.hosting.process import ShardProcess
from replay_server.hosting.storage import find_storage, shard_in
from replay_server.shard import Shard, ShardConfig


class ShardState(NamedTuple):
    """What a supervisor found, and what it did about it."""

    shard: str | Shard  # Its address, unless it lives in this process
    place: str
    new_shard: bool  # Its counts begin afresh.
    new_store: bool  # Its private Redis has been restarted, empty.


class ShardSupervisor:
    def __init__(self, config: ShardConfig, host: str | None, token: str) -> None:
        """The shard listens on `host`. Without one it lives in this process."""
        self._host, self._token, self._shard = host, token, ""
        self._process: ShardProcess | None = None
        self._inner: Shard | None = None
        with ExitStack() as stack:
            self._storage, self._redis = find_storage(config, stack)
            if host is None:
                self._inner = stack.enter_context(shard_in(self._storage))
            else:
                self._process = ShardProcess(self._storage, host, token)
                stack.callback(self._end_process)
            self.close = stack.pop_all().close

    def _end_process(self) -> None:
        if self._process:
            self._process.close()

    def check(self) -> ShardState:
        """Restart what has died, and wait until it serves."""
        new_store = bool(self._redis and self._redis.revive())
        new_shard = bool(self._process and not self._process.is_running())
        if self._process and self._host and (new_shard or not self._shard):
            if new_shard:
                self._process.close()
                port = int(self._shard.rpartition(":")[2] or 0)
                self._process = ShardProcess(self._storage, self._host, self._token, port)
            self._shard = self._process.address()
        return ShardState(self._inner or self._shard, self._storage.place, new_shard, new_store)
