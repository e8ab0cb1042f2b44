"""Hexapawn (Gardner 1962). A player wins by reaching the far rank, or leaving the other no move.

Cells count from the mover's own rank. A move is three times the pawn's cell, plus 0 to take
towards file a, 1 to advance, or 2 to take towards file c.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.compiled import BOARD, KIND, OUTCOME, PLAYER
from actors.games.game import MOVE, OVER, States

ACTIONS, SHAPE = 18, (2, 3, 3)  # The mover's pawns, and the other's
START = np.array([0, MOVE, 0, 0o7, 0o700], np.int64)  # The same, as bits


@njit(cache=True)
def _is_legal(own: int, other: int, action: int) -> bool:
    cell, sideways = action // 3, action % 3 - 1
    if not (own >> cell & 1 and 0 <= cell % 3 + sideways < 3):
        return False
    target = 1 << cell + 3 + sideways
    return other & target != 0 if sideways else (own | other) & target == 0


@njit(cache=True)
def _turned(pawns: int) -> int:
    return (pawns & 0o7) << 6 | pawns & 0o70 | pawns >> 6


@njit(cache=True)
def apply(states: States, actions: NDArray) -> None:
    for row, state in enumerate(states):
        cell = actions[row] // 3
        target = 1 << cell + 2 + actions[row] % 3
        moved, other = state[BOARD] ^ 1 << cell | target, state[BOARD + 1] & ~target
        state[BOARD], state[BOARD + 1] = _turned(other), _turned(moved)
        has_reply = False
        for action in range(ACTIONS):
            has_reply |= _is_legal(state[BOARD], state[BOARD + 1], action)
        if moved & 0o700 or not has_reply:
            state[KIND], state[OUTCOME] = OVER, 1 - 2 * state[PLAYER]
        state[PLAYER] ^= 1


@njit(cache=True)
def weigh(states: States, weights: NDArray) -> None:
    for row, state in enumerate(states):
        for action in range(ACTIONS if state[KIND] == MOVE else 0):
            weights[row, action] = _is_legal(state[BOARD], state[BOARD + 1], action)


@njit(cache=True)
def observe(states: States, seen: NDArray) -> None:
    for row, state in enumerate(states):
        for feature in range(18):
            seen[row, feature] = state[BOARD + feature // 9] >> feature % 9 & 1


def _square(state: NDArray, cell: int) -> str:
    return "abc"[cell % 3] + ("321" if state[PLAYER] else "123")[cell // 3]


def drawing(state: NDArray) -> str:
    marks = zip(state[BOARD:], "OX" if state[PLAYER] else "XO", strict=True)
    pawns = {_square(state, n): mark for bits, mark in marks for n in range(9) if bits >> n & 1}
    ranks = [" ".join([rank, *(pawns.get(file + rank, ".") for file in "abc")]) for rank in "321"]
    return "\n".join([*ranks, "  a b c"])


def move_name(state: NDArray, action: int) -> str:
    return _square(state, action // 3) + _square(state, action // 3 + 2 + action % 3)
