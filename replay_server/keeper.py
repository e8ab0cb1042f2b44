"""Keeping one shard and its private Redis running on this machine."""

from contextlib import ExitStack
from typing import NamedTuple

from replay_server.housing import find_home, move_in
from replay_server.process import ShardProcess
from replay_server.shard import Shard, ShardConfig


class Care(NamedTuple):
    """What a keeper found, and what it did about it."""

    shard: str | Shard  # Its address, unless it lives in this process
    place: str
    new_shard: bool  # Its counts begin afresh.
    new_store: bool  # Its private Redis has been restarted, empty.


class Keeper:
    def __init__(self, config: ShardConfig, host: str | None, token: str) -> None:
        """The shard listens on `host`. Without one it lives in this process."""
        self._host, self._token, self._shard = host, token, ""
        self._process: ShardProcess | None = None
        self._inner: Shard | None = None
        with ExitStack() as stack:
            self._home, self._redis = find_home(config, stack)
            if host is None:
                self._inner = stack.enter_context(move_in(self._home))
            else:
                self._process = ShardProcess(self._home, host, token)
                stack.callback(self._end_process)
            self.close = stack.pop_all().close

    def _end_process(self) -> None:
        if self._process:
            self._process.close()

    def tend(self) -> Care:
        """Restart what has died, and wait until it serves."""
        new_store = bool(self._redis and self._redis.revive())
        new_shard = bool(self._process and not self._process.is_running())
        if self._process and self._host and (new_shard or not self._shard):
            if new_shard:
                self._process.close()
                port = int(self._shard.rpartition(":")[2] or 0)
                self._process = ShardProcess(self._home, self._host, self._token, port)
            self._shard = self._process.address()
        return Care(self._inner or self._shard, self._home.place, new_shard, new_store)
