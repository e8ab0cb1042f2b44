"""Env copies that all step together, and reset by themselves on the step after an ending."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.copies import Copies
from actors.envs import EnvSource
from actors.policy import Policy


class EnvBatch(Protocol):
    """Observations come encoded."""

    def first(self) -> NDArray: ...

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Observations, rewards, terminated and truncated."""

    def info(self, key: str) -> NDArray:
        """A number from each copy's last info; NaN where it has none."""

    def close(self) -> None: ...


class NativeBatch:
    """ALE, EnvPool, or an env's own vector class."""

    def __init__(self, policy: Policy, env: Any, observations: Any, infos: dict[str, Any]) -> None:
        self._codec, self._env, self._size = policy.observations, env, env.num_envs
        self._first, self._infos = observations, infos

    def first(self) -> NDArray:
        return self._codec.encode(self._first, self._size)

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        seen, rewards, terminated, truncated, self._infos = self._env.step(actions)
        return self._codec.encode(seen, self._size), rewards, terminated, truncated

    def info(self, key: str) -> NDArray:
        return np.array(self._infos.get(key, np.full(self._size, np.nan)), float)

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

    def info(self, key: str) -> NDArray:
        return self._copies.info(key)

    def close(self) -> None:
        self._copies.close()


def make_batch(
    source: EnvSource, policy: Policy, seeds: NDArray, threads: int, on_step: Callable[[], None]
) -> EnvBatch:
    if native := source.vector(seeds, threads):
        return NativeBatch(policy, *native)
    return PlainBatch(Copies(source, policy, len(seeds), on_step), seeds)
