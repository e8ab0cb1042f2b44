"""Envs as users write them, for the benchmarks."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Busy(gym.Env):
    """Each step adds up so many numbers. It observes 16 floats, as one Box or in a Dict."""

    action_space = spaces.Discrete(4)

    def __init__(self, space: str, rounds: int, length: int = 200) -> None:
        self.rounds, self.length, self.is_dict = rounds, length, space == "dict"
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
        return self.observe(), float(action == 1), self.t == self.length, False, {}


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


class Sleepy(Busy):
    """Of every eight copies one sleeps 20 ms, so that a step of eight takes that long."""

    def __init__(self, index):
        super().__init__("box", rounds=0, length=50)
        self.sleep_s = 0.02 * (index % 8 == 0)

    def step(self, action):
        if self.sleep_s:
            time.sleep(self.sleep_s)
        return super().step(action)


class Drowsy(Sleepy):
    """The same with 50 ms, so that an actor of eight copies makes 160 steps a second at most."""

    def __init__(self, index):
        super().__init__(index)
        self.sleep_s *= 2.5


class Fickle(CartPoleEnv):
    """A slow CartPole. The first copy to find the file `fault` in `folder` does what it says."""

    def __init__(self, folder, pause_s=0.006):
        super().__init__()
        self.fault, self.steps, self.pause_s = Path(folder, "fault"), 0, pause_s

    def reset(self, **options):
        self.steps = 0
        return super().reset(**options)

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        self.steps += 1
        if self.steps % 8 == 0:
            time.sleep(self.pause_s)
            match self.take_fault():
                case "raise":
                    raise ZeroDivisionError("the simulator fell over")
                case "exit":
                    os._exit(3)
                case "block":
                    time.sleep(3600)
                case "memory":
                    np.ones(1 << 60, np.uint8)
                case "nan":
                    reward = np.nan
        return observation, reward, terminated, self.steps >= 500, info

    def take_fault(self):
        with suppress(FileNotFoundError):
            return self.fault.rename(self.fault.with_name("taken")).read_text()


class Catch(gym.Env):
    """A ball falls among specks on 24x24 pixels, and the paddle below gets +1 or -1."""

    observation_space = spaces.Box(0, 255, (24, 24), np.uint8)

    def __init__(self, moves=(-1, 0, 1)):
        self.moves, self.action_space = moves, spaces.Discrete(len(moves))

    def observe(self):
        cells = np.uint8(90) * (self.np_random.random((8, 8)) < 0.05)
        cells[self.row, self.ball] = cells[7, max(0, self.paddle - 1) : self.paddle + 2] = 255
        return cells.repeat(3, 0).repeat(3, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(8, size=2).tolist()
        return self.observe(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(7, max(0, self.paddle + self.moves[action]))
        reward = (self.row == 7) * (1.0 if abs(self.paddle - self.ball) <= 1 else -1.0)
        return self.observe(), reward, self.row == 7, False, {}


class Camera(Busy):
    """It costs next to nothing, and shows 64x64 colour pixels: alone, or in a Dict with floats."""

    def __init__(self, space):
        super().__init__(space, rounds=0, length=50)
        pixels = spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.views = np.random.default_rng(0).integers(256, size=(8, *pixels.shape), dtype=np.uint8)
        whole = spaces.Dict({"camera": pixels, "body": spaces.Box(0, 1, (12,))})
        self.observation_space = whole if self.is_dict else pixels

    def observe(self):
        view, body = self.views[self.t % 8], self.np_random.random(12, np.float32)
        return {"camera": view, "body": body} if self.is_dict else view


class Punctual(CartPoleEnv):
    """The first copy to take a second step creates this file."""

    def __init__(self, file):
        super().__init__()
        self.file, self.has_stepped = Path(file), False

    def step(self, action):
        # Before a run, troupe takes one step to look for an action mask.
        if self.has_stepped:
            with suppress(FileExistsError):
                self.file.touch(exist_ok=False)
        self.has_stepped = True
        return super().step(action)


class Laborious(Busy):
    """Each step computes for 10 ms."""

    def __init__(self):
        super().__init__("box", rounds=0, length=100)

    def step(self, action):
        end = time.process_time() + 0.01
        while time.process_time() < end:
            pass
        return super().step(action)


class BitFlip(gym.Env):
    """Flip one bit at a time until all equal the goal's. Every other step costs 1."""

    def __init__(self, bits=30):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        keys = "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(keys, spaces.MultiBinary(bits)))

    def observe(self):
        return {"achieved_goal": self.state, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.state, self.goal) = (
            0,
            self.np_random.integers(2, size=(2, self.bits), dtype=np.int8),
        )
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.state[action] ^= 1
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, reward == 0, self.t == self.bits, {"is_success": reward == 0}
