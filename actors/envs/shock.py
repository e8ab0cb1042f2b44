"""Shock: a vehicle on two skates tries to knock a puck into the opponent's goal."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from actors.envs import shock_physics as physics
from actors.envs.shock_physics import Rinks

TIME_LIMIT = 600
_PIXELS_PER_UNIT, _BLUE, _RED = 150, (50, 110, 220), (220, 60, 50)


def _spaces() -> tuple[gym.spaces.Box, gym.spaces.Box]:
    return gym.spaces.Box(-2.0, 2.0, (21,)), gym.spaces.Box(-1.0, 1.0, (4,))


def draw(rinks: Rinks, env: int, has_rival: bool = False) -> NDArray[np.uint8]:
    """The rink from above: the own goal is blue, the opponent's red, the vehicle's nose yellow.

    A rival is in the next rink, which is turned round.
    """
    x, y = (
        np.linspace(-half - 0.1, half + 0.1, round(2 * (half + 0.1) * _PIXELS_PER_UNIT))
        for half in (physics.HALF_LENGTH, physics.HALF_WIDTH)
    )
    points = x - 1j * y[:, None]
    ice = np.abs(physics.from_core(points)) <= physics.CORNER_RADIUS
    goals = ~ice & (np.abs(points.imag) < physics.GOAL_HALF_WIDTH)
    vehicles = []
    for side, paint in enumerate([_BLUE, _RED][: 1 + has_rival]):
        offsets = points * (1 - 2 * side) - rinks.vehicle[env + side]
        body = offsets * rinks.heading[env + side].conj() / physics.VEHICLE_RADIUS
        vehicles += [
            (np.abs(body) < 1, paint),
            ((np.abs(body.real) < 0.6) & (np.abs(np.abs(body.imag) - 0.6) < 0.1), (255, 255, 255)),
            (np.abs(body - 0.65) < 0.25, (250, 210, 50)),
        ]
    image = np.full((*points.shape, 3), (45, 50, 60), np.uint8)
    for where, colour in [
        (ice, (232, 242, 250)),
        (ice & (np.abs(points.real) < 0.008), (190, 205, 220)),
        (goals & (points.real < 0), _BLUE),
        (goals & (points.real > 0), _RED),
        *vehicles,
        (np.abs(points - rinks.puck[env]) < physics.PUCK_RADIUS, (15, 15, 15)),
    ]:
        image[where] = colour
    return image


class ShockEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space, self.action_space = _spaces()
        self.rinks = Rinks.empty(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        self.rinks.face_off(0, self.np_random)
        return physics.sense(self.rinks)[0], {}

    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        goal = float(physics.advance(self.rinks, np.reshape(action, (1, 4)))[0])
        return physics.sense(self.rinks)[0], goal, goal != 0, False, {}

    def render(self) -> Any:
        return draw(self.rinks, 0) if self.render_mode else None


class ShockVectorEnv(VectorEnv):
    """Many rinks in one set of arrays. Each plays as a `ShockEnv` with its seed would."""

    metadata = ShockEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, num_envs: int, max_episode_steps: int = TIME_LIMIT, render_mode: str | None = None
    ) -> None:
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = _spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._time_limit = max_episode_steps
        self._rinks = Rinks.empty(num_envs)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._steps = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """`seed` is an int, or one seed or None per env. `options["reset_mask"]` picks envs."""
        if seed is None or np.ndim(seed) == 0:
            seed = [None if seed is None else seed + env for env in range(self.num_envs)]
        ids = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self.reset_copies(ids, [seed[env] for env in ids])
        return physics.sense(self._rinks), {}

    def step(self, actions: NDArray) -> tuple[Any, NDArray, NDArray, NDArray, dict]:
        (resetting,) = self._ended.nonzero()
        goals = physics.advance(self._rinks, actions)
        self._steps += 1
        goals[resetting] = 0
        self._face_off(resetting)
        terminated, truncated = goals != 0, self._steps >= self._time_limit
        self._ended = terminated | truncated
        return physics.sense(self._rinks), goals, terminated, truncated, {}

    def reset_copies(self, ids: NDArray, seeds: Any) -> NDArray:
        """Begin new episodes in these envs alone, and return their observations."""
        for env, seed in zip(ids, seeds, strict=True):
            if seed is not None:
                self._rngs[env] = np.random.default_rng(seed)
        self._face_off(ids)
        return physics.sense(self._rinks.take(ids))

    def step_copies(self, ids: NDArray, actions: NDArray) -> tuple[NDArray, ...]:
        """Step these envs alone; return observations, rewards, terminated and truncated."""
        part = self._rinks.take(ids)
        goals = physics.advance(part, actions)
        self._rinks.put(ids, part)
        self._steps[ids] += 1
        return physics.sense(part), goals, goals != 0, self._steps[ids] >= self._time_limit

    def render(self) -> Any:
        ids = range(self.num_envs)
        return tuple(draw(self._rinks, env) for env in ids) if self.render_mode else None

    def _face_off(self, ids: NDArray) -> None:
        for env in ids.tolist():
            self._rinks.face_off(env, self._rngs[env])
        self._steps[ids], self._ended[ids] = 0, False
