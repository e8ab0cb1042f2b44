"""What the built-in games share. A position is a row of integers, and numba compiles the rules.

Each game's module has START, SHAPE and ACTIONS; `apply`, `weigh` and `observe`, which fill or
change whole batches; and `drawing` and `move_name`.
"""

from collections.abc import Hashable
from types import ModuleType
from typing import Any, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from actors.games.game import CHANCE, OVER, Game, States, Turns

# A state begins with these. The outcome is the first player's return.
PLAYER, KIND, OUTCOME, BOARD = 0, 1, 2, 3
_SIGNS = np.array([1, -1], np.float32)


@njit(cache=True)
def _distinct(words: NDArray[np.uint64], groups: NDArray[np.int64]) -> NDArray[np.int64]:
    table, kept, count = np.full(2 * len(words) + 1, -1), np.empty(len(words), np.int64), 0
    for row in range(len(words)):
        mixed = np.uint64(groups[row])
        for word in words[row]:
            mixed = (mixed ^ word) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        slot, is_new = int(np.int64(mixed >> np.uint64(34)) * len(table) >> 30), True
        while is_new and table[slot] >= 0:
            is_new = groups[table[slot]] != groups[row]
            for place in range(words.shape[1]):
                is_new |= words[table[slot], place] != words[row, place]
            slot = slot + 1 if slot + 1 < len(table) else 0
        if is_new:
            table[slot], kept[count] = row, row
            count += 1
    return kept[:count]


class CompiledRules:
    players = 2

    def __init__(self, module: ModuleType) -> None:
        self.module, self.actions = module, module.ACTIONS
        self._features = int(np.prod(module.SHAPE))

    def start(self, count: int) -> States:
        return np.tile(self.module.START, (count, 1))

    def after(self, states: States, actions: NDArray[np.int64]) -> States:
        self.module.apply(states := states.copy(), np.ascontiguousarray(actions, np.int64))
        return states

    def turns(self, states: States) -> Turns:
        self.module.weigh(states, weights := np.zeros((len(states), self.actions), np.float32))
        players, kinds = states[:, PLAYER].astype(np.int64), states[:, KIND].astype(np.int64)
        return Turns(players, kinds, weights, states[:, OUTCOME, None].astype(np.float32) * _SIGNS)

    def observe(self, states: States) -> NDArray[np.float32]:
        self.module.observe(states, seen := np.zeros((len(states), self._features), np.float32))
        return seen

    def keys(self, states: States) -> list[Hashable]:
        return states.view(f"V{states.shape[1] * states.itemsize}")[:, 0].tolist()

    def distinct(self, states: States, groups: NDArray[np.int64]) -> NDArray[np.int64]:
        return _distinct(states.view(np.uint64), groups)

    def game(self, state: Any) -> Game:
        return CompiledGame(self, state[None].copy())


class CompiledGame:
    """One position of a built-in game, as a `Game`."""

    players, max_return = 2, 1.0

    def __init__(self, rules: CompiledRules, states: States) -> None:
        self.rules, self.states, self.player = rules, states, int(states[0, PLAYER])

    def batch_rules(self, name: str, features: int) -> CompiledRules:
        return self.rules

    def clone(self) -> Self:
        return type(self)(self.rules, self.states)

    def apply(self, action: int) -> None:
        if not (0 <= action < self.rules.actions and self._weights()[action]):
            raise ValueError(f"{action} is no legal move here.")
        self.states = self.rules.after(self.states, np.array([action]))
        self.player = int(self.states[0, PLAYER])

    def returns(self) -> list[float] | None:
        _, kind, outcome = self.states[0, :BOARD].tolist()
        return [float(outcome), float(-outcome)] if kind == OVER else None

    def legal_mask(self) -> NDArray[np.bool_]:
        return self._weights() == 1

    def observation(self) -> NDArray[np.float32]:
        return self.rules.observe(self.states).reshape(self.rules.module.SHAPE)

    def chances(self) -> dict[int, float] | None:
        if self.states[0, KIND] != CHANCE:
            return None
        return {outcome: p for outcome, p in enumerate(self._weights().tolist()) if p}

    def key(self) -> Hashable:
        return self.states.tobytes()

    def move_name(self, action: int) -> str:
        return self.rules.module.move_name(self.states[0], action)

    def __str__(self) -> str:
        return self.rules.module.drawing(self.states[0])

    def _weights(self) -> NDArray[np.float32]:
        return self.rules.turns(self.states).weights[0]
