"""Choosing actions from Q values."""

import numpy as np
from numpy.typing import NDArray

from actors.spaces.actions import FORBIDDEN

_LONGEST_DETOUR = 8


def epsilon_greedy(
    q_values: NDArray, epsilon: NDArray | float, rng: np.random.Generator
) -> NDArray:
    """For each row, the best action, or with its chance `epsilon` any that is allowed."""
    random = (rng.random(q_values.shape) + (q_values > FORBIDDEN / 2)).argmax(1)
    return np.where(rng.random(len(q_values)) < epsilon, random, q_values.argmax(1))


class Explorer:
    """Epsilon-greedy, with detours: one random action, held for several steps.

    Single random steps cannot leave a rut that takes several steps to leave, because the greedy
    policy undoes each. Detours begin only in states of low value, where there is least to lose.
    """

    def __init__(self, envs: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._held, self._steps_left = np.zeros((2, envs), np.int64)
        self._low_value_below = -np.inf

    def calibrate(self, values: NDArray, share: float) -> None:
        """Let detours begin in states within the lowest `share` of these recent values."""
        self._low_value_below = float(np.quantile(values, share))

    def choose(self, q_values: NDArray, epsilon: float, detour_rate: float) -> NDArray:
        envs, rng = len(q_values), self._rng
        chosen = epsilon_greedy(q_values, epsilon, rng)
        if not detour_rate:
            return chosen
        has_low_value = q_values.max(1) < self._low_value_below
        begins = has_low_value & (self._steps_left <= 0) & (rng.random(envs) < detour_rate)
        self._held[begins] = epsilon_greedy(q_values[begins], 1.0, rng)
        self._steps_left[begins] = rng.integers(_LONGEST_DETOUR, size=begins.sum()) + 1
        self._steps_left[q_values[np.arange(envs), self._held] < FORBIDDEN / 2] = 0
        chosen = np.where(self._steps_left > 0, self._held, chosen)
        self._steps_left -= 1
        return chosen
