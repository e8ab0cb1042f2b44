"""Connect Four. A move is a column, from 0 to 6."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.compiled import BOARD, KIND, OUTCOME, PLAYER
from actors.games.game import MOVE, OVER, States

# The mover's stones and the other's; then for each, the empty cells that would make four.
ACTIONS, SHAPE = 7, (4, 6, 7)
# Each player's stones, as bits. A column has seven, so that a line cannot run on into the next.
START = np.zeros(BOARD + 2, np.int64)
_BOTTOM = sum(1 << 7 * column for column in range(7))
_CELLS = 63 * _BOTTOM


@njit(cache=True)
def _fourth_cells(stones: int) -> int:
    """Those in a line with three of the stones."""
    cells = 0
    for step in (1, 6, 7, 8):
        above, below = stones << step, stones >> step
        cells |= above & stones << 2 * step & (stones << 3 * step | below)
        cells |= below & stones >> 2 * step & (stones >> 3 * step | above)
    return cells & _CELLS


@njit(cache=True)
def apply(states: States, actions: NDArray) -> None:
    for row, state in enumerate(states):
        player, taken = state[PLAYER], state[BOARD] | state[BOARD + 1]
        stone = taken + _BOTTOM & 63 << 7 * actions[row]
        if stone & _fourth_cells(state[BOARD + player]):
            state[OUTCOME] = 1 - 2 * player
        if state[OUTCOME] or taken | stone == _CELLS:
            state[KIND] = OVER
        state[BOARD + player] |= stone
        state[PLAYER] = 1 - player


@njit(cache=True)
def weigh(states: States, weights: NDArray) -> None:
    for row, state in enumerate(states):
        for column in range(ACTIONS if state[KIND] == MOVE else 0):
            weights[row, column] = ~(state[BOARD] | state[BOARD + 1]) >> 7 * column + 5 & 1


@njit(cache=True)
def observe(states: States, seen: NDArray) -> None:
    for row, state in enumerate(states):
        own, other = state[BOARD + state[PLAYER]], state[BOARD + 1 - state[PLAYER]]
        empty = ~(own | other)
        planes = own, other, _fourth_cells(own) & empty, _fourth_cells(other) & empty
        for plane, bits in enumerate(planes):
            for height in range(6):
                for column in range(7):
                    seen[row, 42 * plane + 7 * height + column] = bits >> 7 * column + height & 1


def drawing(state: NDArray) -> str:
    first, second = state[BOARD:]
    cells = ["X" if first >> n & 1 else "O" if second >> n & 1 else "." for n in range(49)]
    return "\n".join(
        [*(" ".join(cells[height::7]) for height in range(5, -1, -1)), "0 1 2 3 4 5 6"]
    )


def move_name(state: NDArray, action: int) -> str:
    return str(action)
