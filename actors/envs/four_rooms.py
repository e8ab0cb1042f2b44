"""The four rooms of Sutton, Precup and Singh (1999), with a table of their transitions."""

from typing import Any

import gymnasium as gym
import numpy as np

from actors.errors import InputError

_PLAN = """
#############
#     #     #
#     #     #
#           #
#     #     #
#     #     #
## ####     #
#     ### ###
#     #     #
#     #     #
#           #
#     #     #
#############
"""
CELLS = [
    (y, x)
    for y, row in enumerate(_PLAN.strip().splitlines())
    for x, c in enumerate(row)
    if c == " "
]
_STATES = {cell: state for state, cell in enumerate(CELLS)}
_MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)  # Up, down, left and right
_LEADS_TO = [[_STATES.get((y + dy, x + dx), _STATES[y, x]) for dy, dx in _MOVES] for y, x in CELLS]
EAST_DOOR = _STATES[7, 9]


class FourRooms(gym.Env):
    """Reaching the `goal` pays 1 and ends an episode. A move goes astray by chance `slip`."""

    def __init__(self, goal: int = EAST_DOOR, slip: float = 1 / 3) -> None:
        if goal not in range(len(CELLS)) or not 0 <= slip <= 1:
            raise InputError(
                f"FourRooms takes a goal of 0 to {len(CELLS) - 1}, and a slip of 0 to 1."
            )
        self.goal, self.slip = goal, slip
        self.observation_space = gym.spaces.Discrete(len(CELLS))
        self.action_space = gym.spaces.Discrete(len(_MOVES))

    @property
    def P(self) -> list[list[list[tuple[float, int, float, bool]]]]:
        """As in Gymnasium's toy-text envs."""
        chances = np.where(np.eye(4), 1 - self.slip, self.slip / 3).tolist()
        return [
            [
                [
                    (p, to, float(to == self.goal), to == self.goal)
                    for p, to in zip(row, ends, strict=True)
                ]
                for row in chances
            ]
            for ends in _LEADS_TO
        ]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = (self.goal + int(self.np_random.integers(1, len(CELLS)))) % len(CELLS)
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if (draw := self.np_random.random()) < self.slip:
            action = (action + 1 + int(3 * draw / self.slip)) % 4
        self._state = _LEADS_TO[self._state][action]
        return self._state, float(self._state == self.goal), self._state == self.goal, False, {}
