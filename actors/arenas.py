"""Env copies that play whole episodes, each started when and from the seed that it is told."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.copies import Copies
from actors.envpool_backend import make_pool
from actors.envs import EnvSource
from actors.observations import ObservationCodec
from actors.policy import Policy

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

    def info(self, key: str) -> NDArray:
        """A number from the info of each copy in the last step; NaN where it has none."""

    def close(self) -> None: ...


class SeparateEnvs:
    """Plain Gymnasium envs."""

    refills = True

    def __init__(self, copies: Copies, size: int) -> None:
        self.size, self._copies = size, copies

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        return self._copies.reset(copies.tolist(), seeds.tolist())

    def step(self, copies: Indices, actions: NDArray) -> Step:
        return self._copies.step(copies.tolist(), actions, [False] * len(copies))

    def info(self, key: str) -> NDArray:
        return self._copies.info(key)

    def close(self) -> None:
        self._copies.close()


class OwnVectorEnv:
    """An env's own vector class, where it can reset and step chosen copies, as Shock's can."""

    refills = True

    def __init__(self, env: Any, codec: ObservationCodec) -> None:
        self.size, self._env, self._codec = env.num_envs, env, codec

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        return self._codec.encode(self._env.reset_copies(copies, seeds.tolist()), len(copies))

    def step(self, copies: Indices, actions: NDArray) -> Step:
        seen, rewards, ended = self._env.step_copies(copies, actions)
        return self._codec.encode(seen, len(copies)), rewards, ended, np.zeros_like(ended)

    def info(self, key: str) -> NDArray:
        raise NotImplementedError("Runs with info keys step plain copies.")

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

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        if self._pool is None or not self.refills:
            self.close()
            self._pool = make_pool(self._settings, np.resize(seeds, self.size), threads=1)
        return self._codec.encode(self._pool.reset(copies.astype(np.int32))[0], len(copies))

    def step(self, copies: Indices, actions: NDArray) -> Step:
        seen, rewards, terminated, truncated, self._infos = self._pool.step(actions, copies)
        return self._codec.encode(seen, len(copies)), rewards, terminated, truncated

    def info(self, key: str) -> NDArray:
        return self._infos.get(key, np.full(len(self._infos["env_id"]), np.nan))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def make_arena(
    source: EnvSource,
    policy: Policy,
    size: int,
    exact_seeds: bool,
    on_step: Callable[[], None] = lambda: None,
) -> Arena:
    """Without `exact_seeds`, a backend that is faster for it may ignore the seeds."""
    codec = policy.observations
    if source.settings.backend == "envpool":
        return PooledEnvs(source, codec, size, exact_seeds)
    if own := source.own_vector(size):
        if hasattr(own, "step_copies"):
            return OwnVectorEnv(own, codec)
        own.close()
    return SeparateEnvs(Copies(source, policy, size, on_step), size)
