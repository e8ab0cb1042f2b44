"""One Gymnasium env made of a vector env, so that a policy sees just what it was trained on."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate


class SingleEnv(gym.Env):
    def __init__(
        self,
        make: Callable[[int], VectorEnv],
        reset_takes_seed: bool,
        twin: VectorEnv | None = None,
    ) -> None:
        """`make` builds a vector env of size one from a seed.

        ALE's cannot render, so a `twin` that observes the screen in colour plays along.
        """
        self._twin, self._screen = twin, None
        self._make, self._reset_takes_seed = make, reset_takes_seed
        self._env = make(int(self.np_random.integers(2**31 - 1)))
        self.observation_space = self._env.single_observation_space
        self.action_space = self._env.single_action_space
        self._batch_space = gym.vector.utils.batch_space(self.observation_space, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = None if seed is None else seed % (2**31 - 1)
        if seed is not None and not self._reset_takes_seed:
            self._env.close()
            self._env, seed = self._make(seed), None
        if self._twin:
            seed = int(self.np_random.integers(2**31 - 1)) if seed is None else seed
            self._screen = self._twin.reset(seed=seed)[0][0, -1]
        return self._only(*self._env.reset(seed=seed))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], self.action_space.dtype)
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        observation, info = self._only(observations, infos)
        if self._twin:
            self._screen = self._twin.step(actions)[0][0, -1]
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        frames = [self._screen] if self._twin else self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._env.close()
        if self._twin:
            self._twin.close()

    def _only(self, observations: Any, infos: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        info = {key: value[0] for key, value in infos.items() if isinstance(value, np.ndarray)}
        return next(iterate(self._batch_space, observations)), info
