"""Envs with several agents. Each agent has a seat, and row r is seat r % S of env r // S."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.spaces.codecs import Codecs
from actors.spaces.descriptions import Description


class SeatSpaces(NamedTuple):
    observations: Description
    actions: Description
    masked: bool


@dataclass(frozen=True)
class Seats:
    """Every agent that an env may ever have."""

    names: list[str]
    spaces: list[SeatSpaces]
    sides: list[int]  # From 0. Agents on one side win or lose together.
    is_zero_sum: bool
    has_secrets: bool  # Hidden information or simultaneous moves, so that a policy must sample
    is_brief: bool = False  # Whether a random episode ended within a few dozen steps
    state_size: int = 0  # Of what a central critic would see; 0 if there can be none
    has_own_state: bool = False  # Otherwise that is all observations, joined.

    @property
    def side_count(self) -> int:
        return max(self.sides) + 1

    def by_side(self, returns: NDArray) -> NDArray:
        """From [..., seats], the mean of each side's. Agents that had no part have NaN."""
        members = np.arange(self.side_count) == np.array(self.sides)[:, None]
        return np.nan_to_num(returns) @ members / np.maximum(1, ~np.isnan(returns) * 1 @ members)

    def results(self, returns: NDArray, sides: NDArray) -> NDArray:
        """For each episode, 1 if that side has won, 0 for a draw and -1 for a loss."""
        totals, is_own = self.by_side(returns), np.arange(self.side_count) == sides[:, None]
        lead = totals[is_own] - np.where(is_own, -np.inf, totals).max(1)
        return np.sign(lead) * (np.abs(lead) > 1e-9)


class SeatStep(NamedTuple):
    """Of some envs; all but `is_over` are [envs, seats]. An agent ends once in an episode."""

    rewards: NDArray
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    is_over: NDArray[np.bool_]


class SeatedEnvs(Protocol):
    seats: Seats
    acting: NDArray[np.bool_]  # [envs, seats]: who must choose before the next step
    has_appeared: NDArray[np.bool_]  # The same: who has had a part in the episode so far

    def reset(self, ids: Ids, seeds: NDArray | None = None) -> None: ...

    def observe(self, rows: Ids, codecs: Codecs) -> NDArray:
        """Of agents with equal spaces, which are acting or have just been truncated."""

    def state(self, ids: Ids) -> NDArray:
        """[envs, state_size]"""

    def choose(self, rows: Ids, actions: NDArray, codecs: Codecs) -> None: ...

    def step(self, ids: Ids) -> SeatStep:
        """An env that is over must be reset."""

    def close(self) -> None: ...
