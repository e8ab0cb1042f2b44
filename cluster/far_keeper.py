"""A replay shard's keeper on another node, where `replay.resources` are."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from grpc import StatusCode

from cluster.placement import await_place
from replay_server.errors import ReplayError
from replay_server.keeper import Care, Keeper
from replay_server.shard import ShardConfig

_CLOSE_TIMEOUT_S = 5.0


class _KeeperActor:
    def __init__(self, config: ShardConfig, token: str) -> None:
        self._config, self._token = config, token
        self._keeper: Keeper | None = None

    def tend(self) -> Care | str:
        try:
            host = ray.util.get_node_ip_address()
            self._keeper = self._keeper or Keeper(self._config, host, self._token)
            return self._keeper.tend()
        except ReplayError as error:
            return str(error)

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()


class FarKeeper:
    """Like a `Keeper`. If its node is lost, it begins again on another."""

    def __init__(
        self,
        config: ShardConfig,
        token: str,
        resources: dict[str, float],
        should_stop: Callable[[], bool],
    ) -> None:
        self._config, self._token, self._resources = config, token, resources
        self._should_stop, self._has_moved = should_stop, False
        self._actor = self._start()

    def tend(self) -> Care:
        try:
            if not await_place(self._actor, self._resources, "A replay shard", self._should_stop):
                raise ReplayError("It has found no node yet.", StatusCode.CANCELLED)
            care = ray.get(self._actor.tend.remote())
        except ray.exceptions.RayError:
            ray.kill(self._actor)
            self._actor, self._has_moved = self._start(), True
            raise ReplayError("Its node is gone.", StatusCode.UNAVAILABLE) from None
        if isinstance(care, str):
            raise ReplayError(care)
        if self._has_moved:
            self._has_moved = False
            return care._replace(new_shard=True)
        return care

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self._actor.close.remote(), timeout=_CLOSE_TIMEOUT_S)
        ray.kill(self._actor)

    def _start(self) -> Any:
        options = ray.remote(num_cpus=0, resources=self._resources, scheduling_strategy="SPREAD")
        return options(_KeeperActor).remote(self._config, self._token)
