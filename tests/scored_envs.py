"""Envs on which training episodes mislead, or that are hard to evaluate."""

import os
import random
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Paid(gym.Env):
    """Pays `level`, plus noise from the global generator, for each step. It ignores its actions."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, level=1.0, noise=0.0, length=1):
        self.level, self._noise, self._length = level, noise, length

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self._steps += 1
        reward = self.pay(action) + random.gauss(0, self._noise)
        return np.zeros(2, np.float32), reward, self._steps >= self._length, False, {}

    def pay(self, action):
        return self.level


class Alternate(Paid):
    """Pays for a change of action, and hides the last. Greedy play gets 0, and a coin 10."""

    def __init__(self):
        super().__init__(length=21)

    def pay(self, action):
        has_changed, self._last = self._steps > 1 and action != self._last, action
        return float(has_changed)


class Lone(Paid):
    """A simulator of which there can be only one."""

    is_open = False

    def __init__(self):
        if Lone.is_open:
            raise OSError("port 5555 is taken")
        super().__init__()
        Lone.is_open = True

    def close(self):
        Lone.is_open = False


class Fragile(Paid):
    """Given a folder, its first process is killed and its second hangs."""

    def __init__(self, folder=None):
        super().__init__()
        self._folder = folder and Path(folder)

    def pay(self, action):
        time.sleep(0 if self._folder else 0.002)  # So that training leaves other tests the CPU
        for fault in ("killed", "hung") if self._folder else ():
            if not (self._folder / fault).exists():
                (self._folder / fault).touch()
                os.kill(os.getpid(), signal.SIGKILL) if fault == "killed" else time.sleep(600)
        return self.level


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 10


def stop_at_three(event):
    if event.metrics["updates"] == 3:
        event.stop()
