"""Backgammon without the doubling cube, in which a gammon counts as any other win.

A move takes one checker by one die, so a player moves up to four times in a row. It is the
checker's point less one, with the bar as point 25; plus 25 if it uses the lower of two dice.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.compiled import BOARD, KIND, OUTCOME, PLAYER
from actors.games.game import CHANCE, MOVE, OVER, States

ACTIONS, SHAPE = 50, (202,)  # Tesauro's 196 features of the checkers, and the dice left to play
ROLLS = np.array([(high, low) for high in range(1, 7) for low in range(1, high + 1)], np.int8)
# The mover's points from 1 to 24, where the other's checkers are negative, and the mover's bar
_BAR = 24
_OTHER_BAR, _OFF, _OTHER_OFF, _HIGH, _LOW, _LEFT, _HAS_BEGUN = range(BOARD + 25, BOARD + 32)
START = np.zeros(40, np.int8)
START[KIND] = CHANCE
START[BOARD + np.array([23, 12, 7, 5, 0, 11, 16, 18])] = 2, 5, 3, 5, -2, -5, -3, -5
_UNITS = np.array([(n > 0, n > 1, n > 2, max(0, n - 3) / 2) for n in range(16)], np.float32)


@njit(cache=True, inline="always")
def _last(state: NDArray) -> int:
    """The place of the checker that is furthest from home."""
    place = _BAR
    while place > 0 and state[BOARD + place] <= 0:
        place -= 1
    return place


@njit(cache=True, inline="always")
def _can_move(state: NDArray, place: int, die: int, last: int) -> bool:
    if state[BOARD + place] <= 0 or (last == _BAR and place != _BAR):
        return False
    if place >= die:
        return state[BOARD + place - die] >= -1
    return last < 6 and (place == die - 1 or place == last)


@njit(cache=True)
def _can_use(state: NDArray, die: int) -> bool:
    last = _last(state)
    for place in range(last, -1, -1):  # noqa: SIM110 (numba has no generators.)
        if _can_move(state, place, die, last):
            return True
    return False


@njit(cache=True, inline="always")
def _move(state: NDArray, place: int, die: int) -> None:
    state[BOARD + place] -= 1
    if place < die:
        state[_OFF] += 1
    elif state[BOARD + place - die] < 0:
        state[BOARD + place - die] = 1
        state[_OTHER_BAR] += 1
    else:
        state[BOARD + place - die] += 1


@njit(cache=True)
def _end_turn(state: NDArray) -> None:
    for near in range(BOARD, BOARD + 12):
        far = 2 * BOARD + 23 - near
        state[near], state[far] = -state[far], -state[near]
    state[BOARD + _BAR], state[_OTHER_BAR] = state[_OTHER_BAR], state[BOARD + _BAR]
    state[_OFF], state[_OTHER_OFF] = state[_OTHER_OFF], state[_OFF]
    state[_HIGH] = state[_LOW] = state[_LEFT] = 0
    state[PLAYER], state[KIND] = 1 - state[PLAYER], CHANCE


@njit(cache=True)
def apply(states: States, actions: NDArray) -> None:
    for row in range(len(states)):
        state, action = states[row], actions[row]
        if state[KIND] == CHANCE:
            state[_HIGH], state[_LOW] = ROLLS[action, 0], ROLLS[action, 1]
            state[_LEFT] = 4 if state[_HIGH] == state[_LOW] else 2
            state[KIND], state[_HAS_BEGUN] = MOVE, 1
        else:
            used, unused = (_LOW, _HIGH) if action > _BAR else (_HIGH, _LOW)
            _move(state, action % 25, state[used])
            state[used] = state[unused]
            state[_LEFT] -= 1
        if state[_OFF] == 15:
            state[KIND], state[OUTCOME] = OVER, 1 - 2 * state[PLAYER]
        elif not (state[_LEFT] and (_can_use(state, state[_HIGH]) or _can_use(state, state[_LOW]))):
            _end_turn(state)


@njit(cache=True)
def weigh(states: States, weights: NDArray) -> None:
    trial = np.empty_like(states[:1]).ravel()
    for row in range(len(states)):
        state = states[row]
        if state[KIND] == CHANCE:
            for roll in range(len(ROLLS)):
                is_double = ROLLS[roll, 0] == ROLLS[roll, 1]
                usual, first = (1 / 36, 0.0) if is_double else (1 / 18, 1 / 15)
                weights[row, roll] = usual if state[_HAS_BEGUN] else first
        if state[KIND] != MOVE:
            continue
        # A player must use both dice if that is possible, and otherwise the higher.
        last, dice, best = _last(state), 1 + (state[_HIGH] != state[_LOW]), 0
        for which in range(dice):
            for place in range(last + 1):
                if _can_move(state, place, state[_HIGH + which], last):
                    rank = 2 - which
                    if dice == 2:
                        for index in range(len(state)):
                            trial[index] = state[index]
                        _move(trial, place, state[_HIGH + which])
                        rank = 3 if _can_use(trial, state[_LOW - which]) else rank
                    weights[row, 25 * which + place], best = rank, max(best, rank)
        for action in range(25 * dice):
            weights[row, action] = weights[row, action] == best


@njit(cache=True)
def observe(states: States, seen: NDArray) -> None:
    for row in range(len(states)):
        state = states[row]
        for place in range(24):
            count = state[BOARD + place]
            if count:
                first = 4 * place + 96 * (count < 0)
                for unit in range(4):
                    seen[row, first + unit] = _UNITS[abs(count), unit]
        seen[row, 192], seen[row, 193] = state[BOARD + _BAR] / 2, state[_OTHER_BAR] / 2
        seen[row, 194], seen[row, 195] = state[_OFF] / 15, state[_OTHER_OFF] / 15
        for move in range(state[_LEFT]):
            seen[row, 195 + state[_LOW if move else _HIGH]] += 0.5


def checkers(state: NDArray) -> tuple[list[int], list[int]]:
    """The mover's and the other's, on each one's own points from 1 to 24 and then the bar."""
    points = state[BOARD : BOARD + _BAR]
    own, other = points.clip(min=0).tolist(), (-points[::-1]).clip(min=0).tolist()
    return [*own, int(state[BOARD + _BAR])], [*other, int(state[_OTHER_BAR])]


def dice(state: NDArray) -> list[int]:
    """Those left to play."""
    return [int(state[_LOW if move else _HIGH]) for move in range(state[_LEFT])]


def drawing(state: NDArray) -> str:
    """The points have the mover's numbers."""
    own, other = "OX" if state[PLAYER] else "XO"

    def half(places: range) -> list[str]:
        counts = state[BOARD + np.array(places)].tolist()
        marks = [f"{abs(n)}{own if n > 0 else other}" if n else "." for n in counts]
        return ["".join(f"{each:>4}" for each in line) for line in ([n + 1 for n in places], marks)]

    notes = (
        f"Bar: {state[BOARD + _BAR]}{own} {state[_OTHER_BAR]}{other}. "
        f"Off: {state[_OFF]}{own} {state[_OTHER_OFF]}{other}. {own} moves down, with {dice(state)}."
    )
    return "\n".join([*half(range(12, 24)), "", *half(range(11, -1, -1))[::-1], notes])


def move_name(state: NDArray, action: int) -> str:
    point, die = action % 25 + 1, int(state[_LOW if action > _BAR else _HIGH])
    return f"{'bar' if point == 25 else point}/{point - die if point > die else f'off{die}'}"
