"""An evolution strategy, whose every step can be rebuilt, bit for bit, from seeds and returns.

Machines with different CPUs must agree, so steps use only NumPy's elementwise operations, in a
fixed order. Those are rounded alike everywhere; sums and matrix products are not.
"""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.errors import RunError
from learner.evolution.settings import EvolutionSettings


class Trials(NamedTuple):
    """A generation's episodes. Each is played by `weights + sign * sigma * noise[offset:]`."""

    offsets: NDArray[np.int64]
    signs: NDArray[np.int8]  # 0 for the unperturbed centre
    seeds: NDArray[np.int64]

    def select(self, which: slice) -> Trials:
        return Trials(self.offsets[which], self.signs[which], self.seeds[which])


class Results(NamedTuple):
    """All that it takes to rebuild a generation's step."""

    offsets: NDArray[np.int64]
    returns: NDArray[np.float64]


class Strategy[SettingsT: EvolutionSettings]:
    """Subclasses write `draw` and `step`. The learner and every actor hold an equal copy."""

    def __init__(self, settings: SettingsT, noise: NDArray, weights: NDArray) -> None:
        self.settings, self._noise = settings, noise
        self.state: Arrays = {"weights": weights.copy()}

    def draw(self, rng: np.random.Generator) -> Trials:
        raise NotImplementedError

    def step(self, results: Results) -> Arrays:
        """The next state, as new arrays."""
        raise NotImplementedError

    def apply(self, results: Results) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            state = self.step(results)
        if not np.isfinite(state["weights"]).all():
            raise RunError(
                "The step overflowed, and was not applied. Scale down the env's rewards."
            )
        self.state = state

    def checksum(self) -> int:
        checksum = 0
        for _, array in sorted(self.state.items()):
            checksum = zlib.crc32(array.data, checksum)
        return checksum

    def draw_offsets(self, rng: np.random.Generator, count: int) -> NDArray[np.int64]:
        return rng.integers(len(self._noise) - len(self.state["weights"]) + 1, size=count)

    def write_member(self, offset: int, sign: int, out: NDArray) -> None:
        np.multiply(self._direction(offset), np.float32(sign * self.settings.sigma), out=out)
        out += self.state["weights"]

    def combine(self, offsets: NDArray, coefficients: NDArray) -> NDArray[np.float32]:
        """The sum of the noise at each offset times its coefficient."""
        total, term = np.zeros((2, len(self.state["weights"])), np.float32)
        for offset, coefficient in zip(offsets, coefficients.astype(np.float32), strict=True):
            if coefficient:
                total += np.multiply(self._direction(offset), coefficient, out=term)
        return total

    def _direction(self, offset: int) -> NDArray:
        return self._noise[offset : offset + len(self.state["weights"])]


def fitness(returns: NDArray, episodes_per_member: int) -> NDArray[np.float64]:
    """The mean of each member's consecutive returns, added in a fixed order."""
    return np.cumsum(returns.reshape(-1, episodes_per_member), axis=1)[:, -1] / episodes_per_member
