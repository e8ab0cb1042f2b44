"""Plain Gymnasium envs, stepped one after the other."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.env_checks import EnvChecks
from actors.envs import EnvSource
from actors.policy import Policy

# Checking an observation against its space costs more than many envs' steps.
_CHECK_FIRST, _CHECK_EVERY = 32, 101


class Copies:
    """`on_step` is called after each copy's every call, so a slow one is never taken for hung."""

    def __init__(
        self, source: EnvSource, policy: Policy, size: int, on_step: Callable[[], None]
    ) -> None:
        self._policy, self._on_step = policy, on_step
        self._envs, self._calls = [], 0
        self._infos: Sequence[dict[str, Any]] = ()
        with ExitStack() as stack:  # It closes every copy, even if building or closing one fails.
            for index in range(size):
                self._envs.append(source.single(index))
                stack.callback(self._envs[-1].close)
                on_step()
            self.close = stack.pop_all().close
        self._checks = EnvChecks(source.settings.id, self._envs[0].observation_space)

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> NDArray:
        """The first observations, encoded."""
        results = []
        for copy, seed in zip(copies, seeds, strict=True):
            results.append(self._checks.reset(self._envs[copy], seed))
            self._on_step()
        observations, self._infos = zip(*results, strict=True)
        return self._encode(observations, self._infos, ended=False)

    def step(
        self, copies: Sequence[int], actions: NDArray, restart: Sequence[bool]
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Observations, rewards, terminated and truncated. Those to `restart` are reset instead."""
        checks, results = self._checks, []
        for copy, action, restarts in zip(copies, actions, restart, strict=True):
            if restarts:
                observation, info = checks.reset(self._envs[copy], None)
                results.append((observation, 0.0, False, False, info))
            else:
                results.append(checks.step(self._envs[copy], action))
            self._on_step()
        observations, rewards, *flags, self._infos = zip(*results, strict=True)
        terminated, truncated = np.array(flags, bool).reshape(2, len(results))
        encoded = self._encode(observations, self._infos, terminated | truncated)
        return encoded, self._checks.numbers(rewards, "reward"), terminated, truncated

    def info(self, key: str) -> NDArray:
        """A value from each info of the last step; NaN where it is missing."""
        return self._checks.numbers(
            [info.get(key, np.nan) for info in self._infos], f"info[{key!r}]"
        )

    def _encode(
        self, observations: Sequence[Any], infos: Sequence[dict[str, Any]], ended: NDArray | bool
    ) -> NDArray:
        policy, checks, masks = self._policy, self._checks, None
        self._calls += 1
        if self._calls <= _CHECK_FIRST or self._calls % _CHECK_EVERY == 0:
            checks.observation(observations[self._calls % len(observations)])
        if policy.spec.masked:
            masks = checks.masks(policy.actions, observations, infos, ended)
        try:
            return policy.observations.encode_each(observations, masks)
        except (ValueError, TypeError, LookupError):
            for observation in observations:
                checks.observation(observation)
            raise
