"""Spreading out envs whose episodes all begin and end together.

A batch would otherwise hold one phase of a long episode at a time, and each update would undo what
was learned of the others. On Swimmer, PPO's return then falls as it trains.
"""

import numpy as np
from numpy.typing import NDArray


class Stagger:
    """If the first episodes all end at once, it cuts each second one short, at a random step."""

    def __init__(self, seeds: NDArray) -> None:
        self._rng, self._limits = np.random.default_rng(seeds), np.zeros(0)
        self.is_over = len(seeds) == 1

    def cuts(self, lengths: NDArray, ended: NDArray[np.bool_], unroll: int) -> NDArray[np.bool_]:
        """Which envs to truncate now, given their episodes' lengths and which have just ended."""
        if len(self._limits):
            is_cut = (lengths >= self._limits) & ~ended
            self._limits[is_cut | ended] = np.inf
            self.is_over = bool(np.isinf(self._limits).all())
            return is_cut
        if ended.all() and lengths[0] > 2 * unroll:
            self._limits = self._rng.uniform(1, lengths)
        elif ended.any():
            self.is_over = True
        return np.zeros_like(ended)
