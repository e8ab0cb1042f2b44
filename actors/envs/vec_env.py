"""Env copies that play whole episodes, each started when and from the seed that it is told."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.envs.boundary import VectorBoundary
from actors.envs.envpool_backend import make_pool
from actors.envs.plain import Copies
from actors.envs.source import EnvSource
from actors.policies.base import Policy
from actors.spaces.observations import ObservationCodec
from actors.timing import actor_watch

Indices = NDArray[np.intp]
Step = tuple[NDArray, NDArray, NDArray, NDArray]


class Arena(Protocol):
    """`copies` are always indices in rising order. Observations come encoded."""

    size: int
    refills: bool  # Whether a copy can start while others play

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        """Begin new episodes; return their first observations."""

    def step(self, copies: Indices, actions: NDArray) -> Step:
        """These copies' observations and rewards, and which are terminated and truncated."""

    def final_info(self, row: int) -> dict[str, float] | None:
        """The chosen keys of the info of a row of the last step, whose episode has ended."""

    def close(self) -> None: ...


class SeparateEnvs:
    """Plain Gymnasium envs."""

    refills = True

    def __init__(self, copies: Copies) -> None:
        self.size, self._copies = copies.size, copies

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        return self._copies.reset(copies.tolist(), seeds.tolist())

    def step(self, copies: Indices, actions: NDArray) -> Step:
        return self._copies.step(copies.tolist(), actions, [False] * len(copies))

    def final_info(self, row: int) -> dict[str, float] | None:
        return self._copies.final_info(row)

    def close(self) -> None:
        self._copies.close()


class OwnVectorEnv:
    """An env's own vector class, where it can reset and step chosen copies, as Shock's can."""

    refills = True

    def __init__(self, source: EnvSource, env: Any, codec: ObservationCodec) -> None:
        self.size, self._env, self._codec = env.num_envs, env, codec
        self._boundary = VectorBoundary(env.single_observation_space, source.watch)
        self._time_limit, self._lengths = source.max_length, np.zeros(self.size, np.int64)

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        self._lengths[copies], count = 0, len(copies)
        seen = self._env.reset_copies(copies.copy(), seeds.tolist())
        return self._codec.encode(self._boundary.observations("reset_copies", seen, count), count)

    def step(self, copies: Indices, actions: NDArray) -> Step:
        seen, rewards, ended, *more = self._env.step_copies(copies.copy(), actions)
        actor_watch.steps += (count := len(copies))
        seen = self._boundary.observations("step_copies", seen, count)
        rewards, terminated, truncated = self._boundary.outcomes(
            "step_copies", rewards, ended, more[0] if more else ended, count
        )
        if not more:  # With one flag for both, an ending at the time limit is a truncation.
            self._lengths[copies] += 1
            truncated &= self._lengths[copies] >= self._time_limit
            terminated &= ~truncated
        return self._codec.encode(seen, count), rewards, terminated, truncated

    def final_info(self, row: int) -> None:
        """Runs with info keys step plain copies."""

    def close(self) -> None:
        self._env.close()


class PooledEnvs:
    """EnvPool, which takes seeds only when it is built.

    For exact seeds it is built anew for every wave of episodes. Otherwise the first seeds start
    its copies, and each copy's own generator takes over from there.
    """

    def __init__(
        self, source: EnvSource, codec: ObservationCodec, size: int, exact_seeds: bool
    ) -> None:
        self.size, self.refills = size, not exact_seeds
        self._settings, self._codec = source.settings, codec
        self._pool: Any = None
        self._watch = source.watch

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        if self._pool is None or not self.refills:
            self.close()
            self._pool = make_pool(self._settings, np.resize(seeds, self.size), threads=1)
            self._boundary = VectorBoundary(self._pool.single_observation_space, self._watch)
        return self._codec.encode(self._pool.reset(copies.astype(np.int32))[0], len(copies))

    def step(self, copies: Indices, actions: NDArray) -> Step:
        seen, rewards, terminated, truncated, self._infos = self._pool.step(actions, copies)
        actor_watch.steps += len(copies)
        seen = self._boundary.observations("step", seen, len(copies))
        return self._codec.encode(seen, len(copies)), rewards, terminated, truncated

    def final_info(self, row: int) -> dict[str, float] | None:
        return self._boundary.final_info(self._infos, row)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def make_arena(
    source: EnvSource,
    policy: Policy,
    size: int,
    exact_seeds: bool,
    on_step: Callable[[], None] = lambda: None,
    may_be_fewer: bool = False,
) -> Arena:
    """Without `exact_seeds`, a backend that is faster for it may ignore the seeds."""
    codec = policy.observations
    if source.settings.backend == "envpool":
        return PooledEnvs(source, codec, size, exact_seeds)
    if own := source.own_vector(size):
        if hasattr(own, "step_copies"):
            return OwnVectorEnv(source, own, codec)
        own.close()
    return SeparateEnvs(Copies(source, policy, size, on_step, may_be_fewer))
