"""Env copies that all step together, and reset by themselves on the step after an ending."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from actors.envs.boundary import VectorBoundary
from actors.envs.plain import Copies
from actors.envs.source import EnvSource
from actors.policies.base import Policy
from actors.timing import actor_watch


class EnvBatch(Protocol):
    """Observations come encoded."""

    def first(self) -> NDArray: ...

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Observations, rewards, terminated and truncated."""

    def final_info(self, row: int) -> dict[str, float] | None:
        """The chosen keys of the info of an episode that has just ended."""

    def lives(self) -> NDArray: ...

    def close(self) -> None: ...


class NativeBatch:
    """ALE, EnvPool, or an env's own vector class."""

    def __init__(
        self, source: EnvSource, policy: Policy, env: Any, observations: Any, infos: dict[str, Any]
    ) -> None:
        self._codec, self._env, self._size = policy.observations, env, env.num_envs
        self._first, self._infos = observations, infos
        self._boundary = VectorBoundary(env.single_observation_space, source.watch)

    def first(self) -> NDArray:
        seen = self._boundary.observations("reset", self._first, self._size)
        return self._codec.encode(seen, self._size)

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        seen, rewards, terminated, truncated, self._infos = self._env.step(actions)
        actor_watch.steps += (size := self._size)
        encoded = self._codec.encode(self._boundary.observations("step", seen, size), size)
        return encoded, *self._boundary.outcomes("step", rewards, terminated, truncated, size)

    def final_info(self, row: int) -> dict[str, float] | None:
        return self._boundary.final_info(self._infos, row)

    def lives(self) -> NDArray:
        return self._infos["lives"].copy()

    def close(self) -> None:
        self._env.close()


class PlainBatch:
    def __init__(self, copies: Copies, seeds: NDArray) -> None:
        self._copies, self._seeds, self._all = copies, seeds, range(len(seeds))
        self._ended = [False] * len(seeds)

    def first(self) -> NDArray:
        return self._copies.reset(self._all, self._seeds.tolist())

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        step = self._copies.step(self._all, actions, self._ended)
        self._ended = (step[2] | step[3]).tolist()
        return step

    def final_info(self, row: int) -> dict[str, float] | None:
        return self._copies.final_info(row)

    def lives(self) -> NDArray:
        return self._copies.lives()

    def close(self) -> None:
        self._copies.close()


def make_batch(
    source: EnvSource, policy: Policy, seeds: NDArray, threads: int, on_step: Callable[[], None]
) -> EnvBatch:
    if native := source.vector(seeds, threads):
        return NativeBatch(source, policy, *native)
    return PlainBatch(Copies(source, policy, len(seeds), on_step), seeds)
