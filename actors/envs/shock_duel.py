"""Shock for two: the first goal ends the game, and after the time limit it is a draw."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from actors.agent import Ids
from actors.envs import shock_physics as physics
from actors.envs.seats import SeatStep
from actors.envs.shock import TIME_LIMIT, draw
from actors.spaces.codecs import Codecs
from actors.timing import actor_watch

_OBSERVATIONS, _ACTIONS = gym.spaces.Box(-2.0, 2.0, (29,)), gym.spaces.Box(-1.0, 1.0, (4,))


class DuelRinks:
    """Many duels in one set of arrays, as `SeatedEnvs`."""

    def __init__(
        self, seats: Any, count: int, max_length: int, on_step: Callable[[], object] = bool
    ) -> None:
        self.seats, self.rinks, self._on_step = seats, physics.Rinks.empty(2 * count), on_step
        self.acting, self.pushes = np.zeros((count, 2), bool), np.zeros((2 * count, 4), np.float32)
        self.has_appeared = ~self.acting
        self._limit, self._lengths = min(max_length, TIME_LIMIT), np.zeros(count, np.int64)
        self._rngs = np.random.default_rng().spawn(count)
        self._sensed: NDArray | None = None

    def reset(self, ids: Ids, seeds: NDArray | None = None) -> None:
        for place, duel in enumerate(ids.tolist()):
            if seeds is not None:
                self._rngs[duel] = np.random.default_rng(seeds[place])
            self.rinks.face_off_duel(duel, self._rngs[duel])
        self.acting[ids], self._lengths[ids], self._sensed = True, 0, None

    def sensed(self) -> NDArray:
        if self._sensed is None:
            self._sensed = physics.sense_duels(self.rinks)
        return self._sensed

    def observe(self, rows: Ids, codecs: Codecs) -> NDArray:
        return self.sensed()[rows]

    def state(self, ids: Ids) -> NDArray:
        return self.sensed().reshape(len(self.acting), -1)[ids]

    def choose(self, rows: Ids, actions: NDArray, codecs: Codecs) -> None:
        self.pushes[rows] = actions

    def step(self, ids: Ids) -> SeatStep:
        """Duels that are over move on too, unseen."""
        goals = physics.advance_duels(self.rinks, self.pushes).reshape(-1, 2)[ids]
        self._lengths[ids] += 1
        terminated = goals != 0
        truncated = ~terminated & (self._lengths[ids, None] >= self._limit)
        self.acting[ids], self._sensed = ~(terminated | truncated), None
        actor_watch.steps += len(ids)
        self._on_step()
        return SeatStep(goals, terminated, truncated, ~self.acting[ids, 0])

    def close(self) -> None:
        """It holds nothing but memory."""


class ShockDuel(ParallelEnv):
    """Each player senses the rink as if it played from left to right. The first is blue."""

    metadata: ClassVar = {
        "name": "shock_duel_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 30,
        "is_zero_sum": True,
    }

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode, self._duel = render_mode, DuelRinks(None, 1, TIME_LIMIT)
        self.possible_agents, self.agents = ["player_0", "player_1"], list[str]()

    def observation_space(self, agent: str) -> gym.Space:
        return _OBSERVATIONS

    def action_space(self, agent: str) -> gym.Space:
        return _ACTIONS

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self._duel.reset(np.arange(1), None if seed is None else np.array([seed]))
        self.agents = self.possible_agents[:]
        return self._by_agent(self._duel.sensed()), self._by_agent([{}, {}])

    def step(self, actions: dict[str, NDArray]) -> tuple[dict, ...]:
        self._duel.pushes[:] = [actions[agent] for agent in self.possible_agents]
        *outcome, (is_over,) = self._duel.step(np.arange(1))
        self.agents = [] if is_over else self.agents
        parts: Any = self._duel.sensed(), *(each[0].tolist() for each in outcome), [{}, {}]
        return tuple(map(self._by_agent, parts))

    def render(self) -> Any:
        return draw(self._duel.rinks, 0, has_rival=True) if self.render_mode else None

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
