"""Env copies that play whole episodes, each started when and from the seed that it is told."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from actors.envs import EnvSource
from actors.policy import Policy

Indices = NDArray[np.intp]


class Arena(Protocol):
    """`copies` are always indices in rising order. Observations come encoded."""

    size: int

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        """Begin new episodes; return their first observations."""

    def step(self, copies: Indices, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return these copies' observations and rewards, and which episodes ended."""

    def close(self) -> None: ...


class SeparateEnvs:
    """Plain Gymnasium envs, stepped one after the other."""

    def __init__(self, source: EnvSource, policy: Policy, size: int) -> None:
        self.size = size
        self._envs = [source.single() for _ in range(size)]
        self._codec = policy.observations

    def start(self, copies: Indices, seeds: NDArray) -> NDArray:
        pairs = zip(copies.tolist(), seeds.tolist(), strict=True)
        return self._codec.encode_each([self._envs[i].reset(seed=seed)[0] for i, seed in pairs])

    def step(self, copies: Indices, actions: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        pairs = zip(copies.tolist(), actions, strict=True)
        steps = [self._envs[i].step(action) for i, action in pairs]
        seen, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        ended = np.logical_or(terminated, truncated)
        return self._codec.encode_each(seen), np.array(rewards, float).reshape(len(steps)), ended

    def close(self) -> None:
        for env in self._envs:
            env.close()


def make_arena(source: EnvSource, policy: Policy, size: int) -> Arena:
    return SeparateEnvs(source, policy, size)
