"""Env copies that play whole episodes, each started when and from the seed that it is told."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.envpool_backend import make_pool
from actors.envs import EnvSource
from actors.spaces import ObservationCodec

Indices = NDArray[np.intp]
Step = tuple[NDArray, NDArray, NDArray]


class Arena(Protocol):
    """`copies` are always indices in rising order. Observations come encoded."""

    size: int
    refills: bool  # Whether a copy can start while others play

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        """Begin new episodes; return their first observations."""

    def step(self, copies: Indices, actions: NDArray) -> Step:
        """Return these copies' observations and rewards, and which episodes ended."""

    def close(self) -> None: ...


class SeparateEnvs:
    """Plain Gymnasium envs, stepped one after the other."""

    refills = True

    def __init__(self, source: EnvSource, codec: ObservationCodec, size: int) -> None:
        self.size, self._codec = size, codec
        self._envs = [source.single() for _ in range(size)]

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        pairs = zip(copies.tolist(), seeds.tolist(), strict=True)
        return self._codec.encode_each([self._envs[i].reset(seed=seed)[0] for i, seed in pairs])

    def step(self, copies: Indices, actions: NDArray) -> Step:
        pairs = zip(copies.tolist(), actions, strict=True)
        steps = [self._envs[i].step(action) for i, action in pairs]
        seen, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        ended = np.logical_or(terminated, truncated)
        return self._codec.encode_each(seen), np.array(rewards, float).reshape(len(steps)), ended

    def close(self) -> None:
        for env in self._envs:
            env.close()


class OwnVectorEnv:
    """An env's own vector class, where it can reset and step chosen copies, as Shock's can."""

    refills = True

    def __init__(self, env: Any, codec: ObservationCodec) -> None:
        self.size, self._env, self._codec = env.num_envs, env, codec

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        return self._codec.encode(self._env.reset_copies(copies, seeds.tolist()), len(copies))

    def step(self, copies: Indices, actions: NDArray) -> Step:
        seen, rewards, ended = self._env.step_copies(copies, actions)
        return self._codec.encode(seen, len(copies)), rewards, ended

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
        seen, rewards, terminated, truncated, _ = self._pool.step(actions, copies)
        return self._codec.encode(seen, len(copies)), rewards, terminated | truncated

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def make_arena(source: EnvSource, codec: ObservationCodec, size: int, exact_seeds: bool) -> Arena:
    """Without `exact_seeds`, a backend that is faster for it may ignore the seeds."""
    if source.settings.backend == "envpool":
        return PooledEnvs(source, codec, size, exact_seeds)
    if own := source.own_vector(size):
        if hasattr(own, "step_copies"):
            return OwnVectorEnv(own, codec)
        own.close()
    return SeparateEnvs(source, codec, size)
