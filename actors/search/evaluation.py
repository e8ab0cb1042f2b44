"""The functions that judge positions for a search, other than networks."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from actors.games.game import OVER, Rules, States, Turns, draw

# From positions that are not over, and who is to move in each, to the logits of the actions
# [N, actions] and each player's value [N, players].
type Evaluate = Callable[[States, NDArray[np.int64]], tuple[NDArray, NDArray[np.float32]]]


def values_of(evaluate: Evaluate, states: States, turns: Turns) -> NDArray[np.float32]:
    """[N, players]. They are exact where the game is over."""
    (goes_on,) = (turns.kinds != OVER).nonzero()
    if len(goes_on) == len(states):
        return evaluate(states, turns.players)[1]
    values = turns.returns.copy()
    if len(goes_on):
        values[goes_on] = evaluate(states[goes_on], turns.players[goes_on])[1]
    return values


def knowing_nothing(
    rules: Rules, rng: np.random.Generator, on_step: Callable[[], object] = bool
) -> Evaluate:
    """Every value is 0. The logits differ just enough to break ties at random."""

    def evaluate(states: States, players: NDArray) -> tuple[NDArray, NDArray]:
        on_step()
        logits = 1e-3 * rng.random((len(states), rules.actions), np.float32)
        return logits, np.zeros((len(states), rules.players), np.float32)

    return evaluate


def with_rollouts(
    evaluate: Evaluate, weight: float, rules: Rules, max_length: int, rng: np.random.Generator
) -> Evaluate:
    """It mixes the result of one game of random moves into each value, as AlphaGo does."""

    def mixed(states: States, players: NDArray) -> tuple[NDArray, NDArray]:
        logits, values = evaluate(states, players)
        values, rows = np.float32(1 - weight) * values, np.arange(len(states))
        for _ in range(max_length):
            _, kinds, weights, returns = rules.turns(states)
            if (is_over := kinds == OVER).any():
                values[rows] += weight * returns
                rows, states, weights = rows[~is_over], states[~is_over], weights[~is_over]
            if not len(rows):
                break
            states = rules.after(states, draw(weights, rng))
        return logits, values

    return mixed
