"""Value iteration (Bellman 1957), for envs that show their transition table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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
    try:
        model: Any = (gym.make(env) if isinstance(env, str) else env).unwrapped
    except gym.error.Error as error:
        raise InputError(f"{error} Give a registered id, or an env.") from error
    back_up, shape = _read_table(model, gamma)
    states, values = np.arange(shape[0]), np.zeros(shape[0])
    if policy is not None and not (
        np.shape(policy) == shape[:1] and np.isin(policy, range(shape[1])).all()
    ):
        raise InputError(f"A policy has one of {shape[1]} actions for each of {shape[0]} states.")
    for _ in range(_MAX_SWEEPS):
        q_values, before = back_up(values), values
        actions = q_values.argmax(1) if policy is None else np.array(policy, np.int64)
        values = q_values[states, actions]
        if np.abs(values - before).max() <= _TOLERANCE * max(1, np.abs(values).max()):
            starts = getattr(model, "initial_state_distrib", None)
            return Solution(
                values, q_values, actions, None if starts is None else float(starts @ values)
            )
    raise InputError("The values do not settle, as when an episode need never end. Lower gamma.")


def _read_table(model: Any, gamma: float) -> tuple[Callable[[NDArray], NDArray], tuple[int, int]]:
    """A function from values to Q values, and the shape of those."""
    seen, acts = model.observation_space, model.action_space
    if not (hasattr(model, "P") and all(isinstance(s, gym.spaces.Discrete) for s in (seen, acts))):
        raise InputError(
            f"value_iteration needs Discrete spaces and a transition table P, and {model} lacks "
            "them. Learn from play instead, by q_table or pqn."
        )
    shape = int(seen.n), int(acts.n)
    rows = [
        (entry, *outcome)
        for entry, (state, action) in enumerate(np.ndindex(shape))
        for outcome in model.P[state + int(seen.start)][action + int(acts.start)]
    ]
    entries, chances, following, rewards, terminated = map(np.array, zip(*rows, strict=True))

    def back_up(values: NDArray) -> NDArray:
        future = np.where(terminated, 0.0, values[following - seen.start])
        gains = chances * (rewards + gamma * future)
        return np.bincount(entries, gains, shape[0] * shape[1]).reshape(shape)

    return back_up, shape
