"""Choosing a whole turn by the value of the position that it leaves, as TD-Gammon does."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.games.game import MOVE, Rules, States, Turns
from actors.search.evaluation import Evaluate, values_of

MOST_MOVES = 4  # Of one turn that are looked at together
_MOST_POSITIONS = 2000  # For each game, beyond which a turn is not followed further


class Afterstates(NamedTuple):
    moves: NDArray[np.int64]  # [B, MOST_MOVES], padded with -1
    states: States
    values: NDArray[np.float32]  # [B, players]


def best_turns(
    rules: Rules, evaluate: Evaluate, states: States, rng: np.random.Generator
) -> Afterstates:
    """A player must be to move in each position."""
    movers, _, weights, _ = rules.turns(states)
    games, moves = np.arange(len(states)), np.full((len(states), MOST_MOVES), -1)
    ends: list[tuple[NDArray, ...]] = []
    for level in range(MOST_MOVES):
        parents, actions = np.divmod(np.flatnonzero(weights > 0), weights.shape[1])
        states = rules.after(states.take(parents, 0), actions)
        if level:  # Moves in another order often lead to the same position.
            kept = rules.distinct(states, games[parents])
            states, parents, actions = states.take(kept, 0), parents[kept], actions[kept]
        games, moves, turns = games[parents], moves.take(parents, 0), rules.turns(states)
        moves[:, level] = actions
        goes_on = (turns.kinds == MOVE) & (turns.players == movers[games])
        goes_on &= level + 1 < MOST_MOVES and len(states) < _MOST_POSITIONS * len(movers)
        goes_on &= rules.players > 1
        if len(last := np.flatnonzero(~goes_on)):
            left = states.take(last, 0)
            known = Turns(turns.players[last], turns.kinds[last], weights, turns.returns[last])
            ends.append((games[last], moves.take(last, 0), left, values_of(evaluate, left, known)))
        if not len(rows := np.flatnonzero(goes_on)):
            break
        states, games, moves = states.take(rows, 0), games[rows], moves.take(rows, 0)
        weights = turns.weights.take(rows, 0)
    games, moves, states, values = map(np.concatenate, zip(*ends, strict=True))
    scores = values[np.arange(len(games)), movers[games]] + 1e-9 * rng.random(len(games))
    np.maximum.at(highest := np.full(len(movers), -np.inf), games, scores)
    (winners,), chosen = (scores == highest[games]).nonzero(), np.zeros(len(movers), np.int64)
    chosen[games[winners]] = winners
    return Afterstates(moves[chosen], states[chosen], values[chosen])
