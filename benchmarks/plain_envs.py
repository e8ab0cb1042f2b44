"""Envs as users write them, for the benchmarks."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Busy(gym.Env):
    """Each step adds up so many numbers. It observes 16 floats, as one Box or in a Dict."""

    action_space = spaces.Discrete(4)

    def __init__(self, space: str, rounds: int) -> None:
        self.rounds, self.is_dict = rounds, space == "dict"
        parts = {"body": spaces.Box(0, 1, (12,)), "goal": spaces.Box(0, 1, (4,))}
        whole = spaces.Dict(parts | {"mode": spaces.Discrete(3)})
        self.observation_space = whole if self.is_dict else spaces.Box(0, 1, (16,))

    def observe(self) -> object:
        x = self.np_random.random(16, np.float32)
        return {"body": x[:12], "goal": x[12:], "mode": self.t % 3} if self.is_dict else x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        sum(range(self.rounds))
        self.t += 1
        return self.observe(), float(action == 1), self.t == 200, False, {}


class Recall(gym.Env):
    """A cue, 10 blank steps, and then a point for naming the cue."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.t += 1
        is_over = self.t == 11
        return np.float32([0]), float(is_over and action == self.cue), is_over, False, {}
