"""Envs small enough that the right answer is known."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Steady(gym.Env):
    """A constant observation and reward, for `length` steps."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, length=4, ending="terminated", reward=1.0, sleep_s=0.0):
        self.length, self.ending, self.reward, self.sleep_s = length, ending, reward, sleep_s

    def observe(self):
        return np.ones(2, np.float32)

    def pay(self, action):
        return self.reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.sleep_s:
            time.sleep(self.sleep_s)
        reward = self.pay(action)
        self.t += 1
        over = self.t == self.length
        terminated = over and self.ending == "terminated"
        return self.observe(), reward, terminated, over and not terminated, {}


class Clock(Steady):
    """Observes the step number and a draw made at the reset, and pays the draw."""

    def observe(self):
        if self.t == 0:
            self.draw = np.float32(self.np_random.random())
        return np.array([self.t, self.draw], np.float32)

    def pay(self, action):
        return float(self.draw)


class OffsetActions(Steady):
    action_space = spaces.Discrete(2, start=5)

    def pay(self, action):
        return float(action == 6)


class Thirteen(Steady):
    action_space = spaces.Box(10.0, 14.0, (1,), np.float32)

    def pay(self, action):
        return -abs(float(action[0]) - 13)


class Cue(Steady):
    """Pays for repeating a bit, which is shown in one of several spaces."""

    SPACES = {  # noqa: RUF012
        "far": (spaces.Box(0, 1000, (1,)), lambda bit: np.float32([500 + bit])),
        "discrete": (spaces.Discrete(3, start=-1), lambda bit: bit),
        "binary": (spaces.MultiBinary([2, 2]), lambda bit: np.int8([[0, bit], [1, 0]])),
        "tuple": (spaces.Tuple([spaces.MultiDiscrete([2, 3])]), lambda bit: (np.array([bit, 2]),)),
        "dict": (
            spaces.Dict({"b": spaces.Discrete(2), "a": spaces.Box(0, 1, (1,))}),
            lambda bit: {"b": bit, "a": np.float32([0.5])},
        ),
        "image": (
            spaces.Box(0, 255, (20, 24, 3), np.uint8),
            lambda bit: np.full((20, 24, 3), [200 * bit, 0, 50], np.uint8),
        ),
        "text": (spaces.Text(3), str),
    }

    def __init__(self, space="far", length=1):
        super().__init__(length)
        self.observation_space, self.show = self.SPACES[space]

    def observe(self):
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit)

    def pay(self, action):
        return float(action == self.bit)


class Switches(Steady):
    action_space = spaces.MultiBinary(3)


class Faulty(Steady):
    """Fails on step 5: every time, or only for the copy that first makes the file `once`."""

    def __init__(self, fault, once=None):
        super().__init__(length=8)
        self.fault, self.once = fault, once

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 5 and self.my_turn():
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("the simulator fell over")
                case "exit":
                    os._exit(3)
                case "block":
                    time.sleep(3600)
                case "observation":
                    observation = observation * np.nan
                case "reward":
                    reward = np.inf
        return observation, reward, *rest

    def my_turn(self):
        try:
            if self.once:
                Path(self.once).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


for env in (Steady, Clock, OffsetActions, Thirteen, Cue, Switches, Faulty):
    gym.register(f"{env.__name__}-v0", env)
