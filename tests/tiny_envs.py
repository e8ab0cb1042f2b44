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


class Aim(Steady):
    """Pays for acting near `best`, or near its opposite if a cue says so. None is an open bound."""

    def __init__(self, low=-1, high=1, best=0.5, space=None, weight=1.0, **options):
        super().__init__(**{"length": 1} | options)
        low, high = (np.array(bound, np.float32, ndmin=1) for bound in (low, high))
        self.action_space = spaces.Box(
            np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)
        )
        self.best, self.weight, self.show, self.bit = np.array(best), weight, None, 1
        if space:
            self.observation_space, self.show = Cue.SPACES[space]

    def observe(self):
        if not self.show:
            return super().observe()
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit)

    def pay(self, action):
        return self.reward - self.weight * np.abs(action - (2 * self.bit - 1) * self.best).sum()


class Gamble(Steady):
    """Action 0 pays 10 one time in ten, and action 1 pays 1.4 for sure."""

    def pay(self, action):
        return 1.4 if action else 10.0 * (self.np_random.random() < 0.1)


class Walk(Steady):
    """Counts up from 0, then from 10 and so on, whatever the action. Its goal is far off."""

    def __init__(self, length=3, success_ends=None, goal=99, cost=0.0, space="box"):
        super().__init__(length, "truncated")
        self.start, self.goal, self.cost, self.ends = -10, goal, cost, bool(success_ends)
        place = {"box": spaces.Box(0, 99, (1,)), "choice": spaces.MultiDiscrete([100, 100])}[space]
        self.show = lambda at: np.full(place.shape if space == "box" else 2, at, place.dtype)
        self.observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
        if success_ends is not None and goal == 99:
            self.compute_terminated = lambda *goals: success_ends and self.compute_reward(*goals)

    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, desired))  # It serves no batches.

    def reset(self, **options):
        self.start = 0 if options.get("seed") is not None else (self.start + 10) % 90
        return super().reset(**options)

    def observe(self):
        return {
            "achieved_goal": self.show(self.start + self.t),
            "desired_goal": self.show(self.goal),
        }

    def step(self, action):
        seen, _, _, truncated, info = super().step(action)
        reward = self.compute_reward(*seen.values(), info)
        return seen, reward - self.cost, bool(self.ends and reward), truncated, info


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
        "floats": (
            spaces.Box(0, 1, (2, 20, 24)),
            lambda bit: np.full((2, 20, 24), bit, np.float32),
        ),
        "nested": (
            spaces.Dict(
                {
                    "camera": spaces.Box(0, 255, (20, 24, 3), np.uint8),
                    "rest": spaces.Tuple([spaces.Box(0, 1000, (), float), spaces.Discrete(2)]),
                    "depth": spaces.Box(0, 255, (21, 19), np.uint8),
                }
            ),
            lambda bit: {
                "camera": np.full((20, 24, 3), [200 * bit, 0, 50], np.uint8),
                "rest": (np.float64(500), 1),
                "depth": np.eye(21, 19, dtype=np.uint8),
            },
        ),
        "text": (spaces.Text(3), str),
    }

    def __init__(self, space="far", length=1, sleep_s=0.0):
        super().__init__(length, sleep_s=sleep_s)
        self.observation_space, self.show = self.SPACES[space]

    def observe(self):
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit)

    def pay(self, action):
        return float(action == self.bit)


class Choices(Steady):
    """Pays for each axis on which the action is the best one."""

    SPACES = {  # noqa: RUF012
        "multi": (spaces.MultiDiscrete([2, 4], start=[5, -1]), [6, 1]),
        "binary": (spaces.MultiBinary([1, 3]), [[1, 0, 1]]),
        "dict": (spaces.Dict({"a": spaces.Discrete(2)}), None),
    }

    def __init__(self, space="multi", length=1):
        super().__init__(length)
        self.action_space, self.best = self.SPACES[space]

    def pay(self, action):
        return float(np.mean(action == self.best))


class Masked(Steady):
    """Actions pay 3, 2 and 1, and a forbidden one is an error. A final mask allows nothing."""

    def __init__(self, place="info", axes=0, length=3):
        super().__init__(length)
        self.place, self.rows = place, max(axes, 1)
        self.action_space = spaces.MultiDiscrete([3] * axes) if axes else spaces.Discrete(3)
        if place == "observation":
            parts = {"x": self.observation_space, "action_mask": spaces.MultiBinary(3 * self.rows)}
            self.observation_space = spaces.Dict(parts)

    def pay(self, action):
        assert self.mask[range(self.rows), action].all(), "forbidden"
        return float(np.mean(3 - action))

    def show(self, observation, over=False):
        self.mask = np.int8([[0, 1, 1], [1, 0, 1]])[self.np_random.integers(2, size=self.rows)]
        mask = {"action_mask": self.mask.ravel() * (not over)}
        return (observation, mask) if self.place == "info" else ({"x": observation} | mask, {})

    def reset(self, **options):
        return self.show(super().reset(**options)[0])

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        observation, info = self.show(observation, terminated)
        return observation, reward, terminated, truncated, info


class Recall(Steady):
    """Shows a cue, then blanks, and pays for naming the cue when asked at the last step."""

    def __init__(self, blanks=10):
        super().__init__(length=blanks + 2)

    def observe(self):
        if self.t == 0:
            self.bit = int(self.np_random.integers(2))
        return np.float32([(self.t == 0) * (2 * self.bit - 1), self.t == self.length - 1])

    def pay(self, action):
        return float(self.t == self.length - 1 and action == self.bit)


class Countdown(Clock):
    """Pays on the last of its steps alone."""

    def __init__(self):
        super().__init__(length=6)

    def pay(self, action):
        return float(self.t == 5)


class Forks(Steady):
    """The first action leads to state 1 or 2, unless the episode ends there by chance."""

    observation_space = spaces.Discrete(3)
    PAY, GOES_ON = [[4, 5], [6, 3], [2, 8]], [1.0, 0.5]

    def observe(self):
        return 0

    def step(self, action):
        reward, is_first = self.PAY[self.t][action], self.t == 0
        self.t = 1 + int(action)
        goes_on = is_first and self.np_random.random() < self.GOES_ON[action]
        return self.t, reward, not goes_on, False, {}


class Simulator(Steady):
    """Holds a port, as a file that only one copy can make, and reports success."""

    def __init__(self, port, folder, sleep_s=0.0):
        super().__init__(sleep_s=sleep_s)
        self.port = Path(folder, f"{port}.open")
        self.port.touch(exist_ok=False)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"won?": self.t == self.length, "name": "text"}

    def close(self):
        self.port.rename(self.port.with_suffix(".closed"))


class Unruly(Steady):
    """Breaks one of Gymnasium's rules."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        if fault == "bounds":
            self.observation_space = spaces.Box(0, 0.5, (2,))
        elif fault == "choice":
            self.observation_space = spaces.Dict({"room": spaces.Discrete(3)})

    def observe(self):
        match self.fault:
            case "choice":
                return {"room": 7 * (self.t == 2)}
            case "shape":
                return np.ones(2 + (self.t == 2))
            case "unseeded":
                return np.random.default_rng().random(2)
        return super().observe()

    def pay(self, action):
        return [1, 2] if self.fault == "reward" else 1.0

    def reset(self, **options):
        observation, info = super().reset(**options)
        info = {"action_mask": [1, 1]} if self.fault == "mask" else info
        return observation if self.fault == "old reset" else (observation, info)

    def step(self, action):
        return super().step(action)[: 4 if self.fault == "old step" else 5]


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


for env in (Steady, Countdown, *Steady.__subclasses__()):
    gym.register(f"{env.__name__}-v0", env)
