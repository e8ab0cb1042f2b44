"""Tic-tac-toe. A move is a cell, from 0 to 8 by rows."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.compiled import BOARD, KIND, OUTCOME, PLAYER
from actors.games.game import MOVE, OVER, States

ACTIONS, SHAPE = 9, (2, 3, 3)  # The mover's marks, and the other's
START = np.zeros(BOARD + 2, np.int64)  # Each player's marks, as bits
_LINES = (0o7, 0o70, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)


@njit(cache=True)
def apply(states: States, actions: NDArray) -> None:
    for row, state in enumerate(states):
        player = state[PLAYER]
        state[BOARD + player] |= 1 << actions[row]
        for line in _LINES:
            if state[BOARD + player] & line == line:
                state[OUTCOME] = 1 - 2 * player
        if state[OUTCOME] or state[BOARD] | state[BOARD + 1] == 0o777:
            state[KIND] = OVER
        state[PLAYER] = 1 - player


@njit(cache=True)
def weigh(states: States, weights: NDArray) -> None:
    for row, state in enumerate(states):
        for cell in range(ACTIONS if state[KIND] == MOVE else 0):
            weights[row, cell] = ~(state[BOARD] | state[BOARD + 1]) >> cell & 1


@njit(cache=True)
def observe(states: States, seen: NDArray) -> None:
    for row, state in enumerate(states):
        for plane in range(2):
            for cell in range(9):
                seen[row, 9 * plane + cell] = state[BOARD + (state[PLAYER] ^ plane)] >> cell & 1


def drawing(state: NDArray) -> str:
    crosses, noughts = state[BOARD:]
    cells = ["X" if crosses >> n & 1 else "O" if noughts >> n & 1 else str(n) for n in range(9)]
    return "\n".join(" ".join(cells[first : first + 3]) for first in (0, 3, 6))


def move_name(state: NDArray, action: int) -> str:
    return str(action)
