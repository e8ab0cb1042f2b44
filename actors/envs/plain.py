"""Plain Gymnasium envs, stepped one after the other."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.source import EnvSource
from actors.spaces.codecs import Codecs
from actors.spaces.observations import MASK_KEY
from actors.timing import actor_watch

log = logging.getLogger("troupe")


class PlainEnvs:
    """`on_step` is called after each env's every call, so a slow one is never taken for hung."""

    can_restart_one = True

    def __init__(
        self,
        source: EnvSource,
        codecs: Codecs,
        count: int,
        on_step: Callable[[], None] = lambda: None,
        may_be_fewer: bool = False,
    ) -> None:
        self.source, self.codecs, self._on_step = source, codecs, on_step
        self._envs: list[gym.Env] = []
        self._infos: Sequence[dict[str, Any]] = ()
        with ExitStack() as stack:  # It closes every env, even if building or closing one fails.
            for index in range(count):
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
        self.num_envs, self._has_ended = len(self._envs), [False] * len(self._envs)

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray:
        results = []
        for i, seed in zip(self._indices(ids), seeds.tolist(), strict=True):
            results.append(self._envs[i].reset(seed=seed))
            self._has_ended[i] = False
            self._on_step()
        observations, self._infos = zip(*results, strict=True)
        return self._encode(observations)

    def step(self, actions: NDArray, ids: Ids | None = None) -> tuple[NDArray, ...]:
        results: list[Any] = []
        for i, action in zip(self._indices(ids), self.codecs.actions.decode(actions), strict=True):
            if self._has_ended[i]:
                observation, info = self._envs[i].reset()
                result: Any = observation, 0.0, False, False, info
            else:
                result = self._envs[i].step(action)
                actor_watch.steps += 1
            results.append(result)
            self._has_ended[i] = result[2] or result[3]
            self._on_step()
        observations, *outcomes, self._infos = zip(*results, strict=True)
        return self._encode(observations), *map(np.array, outcomes)

    def end(self, ids: Ids) -> None:
        """Their next step resets them."""
        for i in ids.tolist():
            self._has_ended[i] = True

    def final_info(self, row: int) -> dict[str, float] | None:
        return self.source.watch.final_info(self._infos[row])

    def method(self, name: str) -> Any:
        env = self._envs[0]
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    def lives(self) -> NDArray:
        return np.array([info["lives"] for info in self._infos])

    def _indices(self, ids: Ids | None) -> Sequence[int]:
        return range(self.num_envs) if ids is None else ids.tolist()

    def _encode(self, observations: Sequence[Any]) -> NDArray:
        (codec, actions), masks = self.codecs, None
        if codec.mask_size:
            holders = observations if codec.holds_mask else self._infos
            masks = actions.read_masks([each.get(MASK_KEY) for each in holders], codec.holds_mask)
        return codec.encode_each(observations, masks)
