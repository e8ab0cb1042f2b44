"""Value iteration (Bellman 1957), for envs that show their transition table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError

_TOLERANCE, _MAX_SWEEPS = 1e-12, 200_000


@dataclass(frozen=True)
class Solution:
    """States and actions are counted from 0."""

    values: NDArray[np.float64]  # [states]
    q_values: NDArray[np.float64]  # [states, actions]
    policy: NDArray[np.int64]  # [states]
    start_value: float | None  # The mean over first states, if the env says how likely each is


def value_iteration(
    env: gym.Env | str, gamma: float = 0.99, policy: Sequence[int] | None = None
) -> Solution:
    """The best values and policy; or, given an action for each state, that policy's values.

    The env, or the one with this id, has a table `P[state][action]` of lists of
    (probability, next state, reward, terminated), as Gymnasium's toy-text envs do.
    """
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma is {gamma}, but should lie between 0 and 1.")
    table = read_table(env, "value_iteration")
    shape = table.shape
    states, values = np.arange(shape[0]), np.zeros(shape[0])
    if policy is not None and not (
        np.shape(policy) == shape[:1] and np.isin(policy, range(shape[1])).all()
    ):
        raise InputError(f"A policy has one of {shape[1]} actions for each of {shape[0]} states.")
    for _ in range(_MAX_SWEEPS):
        q_values, before = table.back_up(values, gamma), values
        actions = q_values.argmax(1) if policy is None else np.array(policy, np.int64)
        values = q_values[states, actions]
        if np.abs(values - before).max() <= _TOLERANCE * max(1, np.abs(values).max()):
            starts = getattr(table.model, "initial_state_distrib", None)
            return Solution(
                values, q_values, actions, None if starts is None else float(starts @ values)
            )
    raise InputError("The values do not settle, as when an episode need never end. Lower gamma.")


class Table(NamedTuple):
    """An env's outcomes, one in each place of the arrays. States and actions count from 0."""

    model: Any
    shape: tuple[int, int]  # States and actions
    entries: NDArray  # state * actions + action
    chances: NDArray
    following: NDArray
    rewards: NDArray
    terminated: NDArray

    def expect(self, amounts: NDArray) -> NDArray:
        """The mean [states, actions] of an amount for each outcome."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.entries, self.chances * amounts, size).reshape(self.shape)

    def back_up(self, values: NDArray, gamma: float) -> NDArray:
        return self.expect(
            self.rewards + gamma * np.where(self.terminated, 0.0, values[self.following])
        )


def read_table(env: gym.Env | str, caller: str) -> Table:
    try:
        model: Any = (gym.make(env) if isinstance(env, str) else env).unwrapped
    except gym.error.Error as error:
        raise InputError(f"{error} Give a registered id, or an env.") from error
    seen, acts, outcomes = model.observation_space, model.action_space, getattr(model, "P", None)
    if not (outcomes and all(isinstance(s, gym.spaces.Discrete) for s in (seen, acts))):
        raise InputError(
            f"{caller} needs Discrete spaces and a transition table P, and {model} lacks them. "
            "Learn from play instead, by q_table, pqn or airl."
        )
    shape = int(seen.n), int(acts.n)
    rows = [
        (entry, *outcome)
        for entry, (state, action) in enumerate(np.ndindex(shape))
        for outcome in outcomes[state + int(seen.start)][action + int(acts.start)]
    ]
    entries, chances, following, rewards, terminated = map(np.array, zip(*rows, strict=True))
    return Table(model, shape, entries, chances, following - seen.start, rewards, terminated)
