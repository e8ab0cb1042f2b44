"""A replay shard's supervisor on another node, where `replay.resources` are."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from grpc import StatusCode

from cluster.ray_backend.placement import await_place
from replay_server.errors import ReplayError
from replay_server.hosting.supervisor import ShardState, ShardSupervisor
from replay_server.shard import ShardConfig

_CLOSE_TIMEOUT_S = 5.0


class _SupervisorActor:
    def __init__(self, config: ShardConfig, token: str) -> None:
        self._config, self._token = config, token
        self._supervisor: ShardSupervisor | None = None

    def check(self) -> ShardState | str:
        try:
            host = ray.util.get_node_ip_address()
            self._supervisor = self._supervisor or ShardSupervisor(self._config, host, self._token)
            return self._supervisor.check()
        except ReplayError as error:
            return str(error)

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.close()


class RemoteShardSupervisor:
    """Like a `ShardSupervisor`. If its node is lost, it begins again on another."""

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

    def check(self) -> ShardState:
        try:
            if not await_place(self._actor, self._resources, "A replay shard", self._should_stop):
                raise ReplayError("It has found no node yet.", StatusCode.CANCELLED)
            state = ray.get(self._actor.check.remote())
        except ray.exceptions.RayError:
            ray.kill(self._actor)
            self._actor, self._has_moved = self._start(), True
            raise ReplayError("Its node is gone.", StatusCode.UNAVAILABLE) from None
        if isinstance(state, str):
            raise ReplayError(state)
        if self._has_moved:
            self._has_moved = False
            return state._replace(new_shard=True)
        return state

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self._actor.close.remote(), timeout=_CLOSE_TIMEOUT_S)
        ray.kill(self._actor)

    def _start(self) -> Any:
        options = ray.remote(num_cpus=0, resources=self._resources, scheduling_strategy="SPREAD")
        return options(_SupervisorActor).remote(self._config, self._token)
