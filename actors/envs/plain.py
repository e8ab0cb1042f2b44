"""Plain Gymnasium envs, stepped one after the other."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.envs.source import EnvSource
from actors.policies.base import Policy
from actors.spaces.observations import MASK_KEY
from actors.timing import actor_watch

log = logging.getLogger("troupe")


class Copies:
    """`on_step` is called after each copy's every call, so a slow one is never taken for hung."""

    def __init__(
        self,
        source: EnvSource,
        policy: Policy,
        size: int,
        on_step: Callable[[], None],
        may_be_fewer: bool = False,
    ) -> None:
        self._policy, self._on_step, self._watch = policy, on_step, source.watch
        self._envs: list[gym.Env] = []
        self._infos: Sequence[dict[str, Any]] = ()
        with ExitStack() as stack:  # It closes every copy, even if building or closing one fails.
            for index in range(size):
                try:
                    self._envs.append(source.single(index))
                except Exception as error:
                    if not (index and may_be_fewer):
                        raise
                    log.warning("Going on with %d envs, since no more start: %s", index, error)
                    break
                stack.callback(self._envs[-1].close)
                on_step()
            self.close = stack.pop_all().close
        self.size = len(self._envs)

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> NDArray:
        """The first observations, encoded."""
        results = []
        for copy, seed in zip(copies, seeds, strict=True):
            results.append(self._envs[copy].reset(seed=seed))
            self._on_step()
        observations, self._infos = zip(*results, strict=True)
        return self._encode(observations)

    def step(
        self, copies: Sequence[int], actions: NDArray, restart: Sequence[bool]
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Observations, rewards, terminated and truncated. Those to `restart` are reset instead."""
        results: list[Any] = []
        for copy, action, restarts in zip(copies, actions, restart, strict=True):
            if restarts:
                observation, info = self._envs[copy].reset()
                results.append((observation, 0.0, False, False, info))
            else:
                results.append(self._envs[copy].step(action))
                actor_watch.steps += 1
            self._on_step()
        observations, rewards, terminated, truncated, self._infos = zip(*results, strict=True)
        encoded = self._encode(observations)
        return encoded, np.array(rewards), np.array(terminated), np.array(truncated)

    def final_info(self, row: int) -> dict[str, float] | None:
        return self._watch.final_info(self._infos[row])

    def lives(self) -> NDArray:
        return np.array([info["lives"] for info in self._infos])

    def _encode(self, observations: Sequence[Any]) -> NDArray:
        codec, actions, masks = self._policy.observations, self._policy.actions, None
        if codec.mask_size:
            given = [
                each.get(MASK_KEY) for each in (observations if codec.holds_mask else self._infos)
            ]
            masks = actions.read_masks(given, may_be_stacked=codec.holds_mask)
        return codec.encode_each(observations, masks)
