"""Whole episodes on a vector env that can only step all of its envs at once."""

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.native import NativeEnvs


class EnvsInWaves(NativeEnvs):
    """Envs whose episodes are over play on unseen, until the whole batch is reset."""

    can_restart_one = False

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray:
        return super().reset(seeds)[: len(seeds)]

    def step(self, actions: NDArray, ids: Ids | None = None) -> tuple[NDArray, ...]:
        if ids is None or len(ids) == self.num_envs:
            return super().step(actions)
        padded = np.repeat(actions[:1], self.num_envs, axis=0)
        padded[ids] = actions
        return tuple(column[ids] for column in super().step(padded))
