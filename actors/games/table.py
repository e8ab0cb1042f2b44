"""Many games in progress, in which chance acts by itself."""

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.games.game import CHANCE, MOVE, OVER, Rules, States, draw

_MOST_CHANCES_IN_A_ROW = 10_000


class Games:
    """Each is either over, or waits for a player's move."""

    def __init__(self, rules: Rules, count: int, max_length: int) -> None:
        self.rules, self._max_length, self.states = rules, max_length, rules.start(count)
        self.players, self.kinds, self.lengths = np.zeros((3, count), np.int64)
        self.masks = np.ones((count, rules.actions), np.float32)
        self.returns = np.zeros((count, rules.players), np.float32)
        self.rng = np.random.default_rng(0)

    def restart(self, ids: NDArray, opening_moves: NDArray | int = 0) -> None:
        """The opening moves are random. Any that would end its game is left out."""
        self.place(ids, self.rules.start(len(ids)))
        for move in range(np.max(opening_moves, initial=0)):
            chosen = ids[(opening_moves > move) & (self.kinds[ids] == MOVE)]
            states = self.rules.after(self.states[chosen], draw(self.masks[chosen], self.rng))
            goes_on = self.rules.turns(states).kinds != OVER
            self.place(chosen[goes_on], states[goes_on])
        self.lengths[ids] = 0

    def move(self, ids: NDArray, actions: NDArray) -> None:
        """Games that are over stay as they are."""
        is_open = self.kinds[ids] == MOVE
        ids, actions = ids[is_open], actions[is_open]
        if not self.masks[ids, actions].all():
            raise ValueError("An agent chose an illegal move.")
        self.place(ids, self.rules.after(self.states[ids], actions))
        self.lengths[ids] += 1

    def endings(self, ids: NDArray) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Whether each is over, and whether it is cut off instead."""
        is_over = self.kinds[ids] == OVER
        return is_over, ~is_over & (self.lengths[ids] >= self._max_length)

    def place(self, ids: NDArray, states: States) -> None:
        """Go on from these positions."""
        for _ in range(_MOST_CHANCES_IN_A_ROW):
            if not len(ids):
                return
            players, kinds, weights, self.returns[ids] = self.rules.turns(states)
            self.states[ids], self.players[ids], self.kinds[ids] = states, players, kinds
            self.masks[ids] = np.where(kinds[:, None] == MOVE, weights[:, : self.rules.actions], 1)
            (rolling,) = (kinds == CHANCE).nonzero()
            if len(ids := ids[rolling]):
                states = self.rules.after(states[rolling], draw(weights[rolling], self.rng))
        raise InputError(
            f"Chance acted {_MOST_CHANCES_IN_A_ROW:,} times in a row in this game. Let chances() "
            "give None when a player is to move."
        )
