"""Envs with the habits of real ones, and parts that show what a run makes of them."""

import os
import random
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from helpers import tiny, words
from tiny_envs import Cue, Steady
from typer.testing import CliRunner

from troupe import extend
from troupe.cli import app

seen = []  # What the envs and parts below have been given, in this process


def odd(algorithm, env, steps=64, **kwargs):
    """A serial experiment on one of these envs. It begins `seen` afresh."""
    seen.clear()
    return tiny(algorithm, env, steps, **kwargs) | {"env.id": f"odd_envs:{env}"}


def cli(*arguments, settings=None):
    """The command, in this process. An error that it does not handle is raised."""
    arguments = [*map(str, arguments), *words(settings or {})]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


class Plain(Steady):
    pass


class Chatty(Steady):
    def pay(self, action):
        print("The simulator has much to say. " * 20, flush=True)
        return 1.0


class Gated(Steady):
    """Slow until the file `gate` exists."""

    def __init__(self, gate):
        super().__init__()
        self.gate = Path(gate)

    def pay(self, action):
        time.sleep(0.001 if self.gate.exists() else 0.2)
        return 1.0


class Rewriting(Steady):
    """Shows the step number, always in the same array."""

    def __init__(self, is_nested=False):
        super().__init__()
        self.array, box = np.zeros(1, np.float32), spaces.Box(0, 9, (1,))
        self.observation_space = spaces.Dict({"t": box}) if is_nested else box
        self.shown = {"t": self.array} if is_nested else self.array

    def observe(self):
        self.array[0] = self.t
        return self.shown


class Popping(Steady):
    def __init__(self, options):
        super().__init__()
        seen.append((options["arena"].pop("size", None), options["walls"].pop()))


class PoppingWrapper(gym.Wrapper):
    def __init__(self, env, options):
        super().__init__(env)
        Popping(options)


class Keeping(Steady):
    """Takes any arguments."""

    def __init__(self, **kwargs):
        super().__init__()
        seen.append(kwargs)


class KeepingWrapper(gym.Wrapper):
    def __init__(self, env, **kwargs):
        super().__init__(env)
        seen.append(kwargs)


class Indiscreet(Steady):
    """Names its key as it fails."""

    def __init__(self, key, call):
        super().__init__()
        self.key, self.call = key, call
        self.fail("build")

    def pay(self, action):
        self.fail("step")
        return 1.0

    def fail(self, call):
        if call == self.call:
            raise PermissionError(f"The server refused {self.key}.")


class Picture(Steady):
    def __init__(self, shape=(24, 24, 3), pixel=7, dtype="uint8", key=None):
        super().__init__()
        box, image = spaces.Box(0, 255, tuple(shape), np.uint8), np.full(shape, pixel, dtype)
        self.observation_space = spaces.Dict({key: box}) if key else box
        self.image = {key: image} if key else image

    def observe(self):
        return self.image


class Noise(Picture):
    """Its frames cannot be compressed, and its episodes are long enough to fill a chunk."""

    def __init__(self, shape):
        super().__init__(shape)
        self.length = 99

    def observe(self):
        return self.np_random.integers(256, size=self.image.shape, dtype=np.uint8)


class PaidCue(Cue):
    def __init__(self, space, reward):
        super().__init__(space)
        self.reward = reward

    def pay(self, action):
        return self.reward * super().pay(action)


class Timestamp(Steady):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, offset, spread=1.0):
        super().__init__()
        self.offset, self.spread = offset, spread

    def observe(self):
        return np.array([0.5, self.offset + self.spread * self.np_random.uniform(-1, 1), 1e9])


class LateMask(Steady):
    """One action is allowed, and pays nothing. A forbidden one pays, so it would be learned."""

    action_space = spaces.Discrete(3)

    def observe(self):
        self.mask = np.arange(3) == self.np_random.integers(3) if self.t else np.ones(3, bool)
        return super().observe()

    def pay(self, action):
        return float(not self.mask[action])

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask}


class MaskMethod(LateMask):
    def action_masks(self):
        return self.mask.tolist()

    def step(self, action):
        return *super().step(action)[:4], {}


class Uneven(Steady):
    def __init__(self, index, lengths):
        super().__init__(lengths[index % len(lengths)])


class GlobalDraws(Steady):
    """Pays a draw from one of the generators that a whole process shares."""

    DRAWS: ClassVar = {
        "numpy": np.random.random,
        "python": random.random,
        "torch": lambda: torch.rand(()).item(),
    }

    def __init__(self, generator):
        super().__init__()
        self.generator = generator

    def pay(self, action):
        return self.DRAWS[self.generator]()


class Reporting(Steady):
    def step(self, action):
        return *super().step(action)[:4], {"won": True, "stats": {"laps": {"best": self.t}}}


class Returning(Steady):
    """Puts something of its own in one field of an episode's last step."""

    FIELDS = "observation", "reward", "terminated", "truncated", "info"
    VALUES: ClassVar = {
        "none": None,
        "row": np.ones((1, 2), np.float32),
        "longer": np.ones(3, np.float32),
        "true array": np.array([True]),
        "true list": [True],
        "one": 1,
        "tensor": torch.ones(1),
        "pair": np.array([True, False]),
        "text": "False",
    }

    def __init__(self, field, value):
        super().__init__()
        self.field, self.value = self.FIELDS.index(field), self.VALUES[value]

    def step(self, action):
        result = list(super().step(action))
        if self.t == self.length:
            result[self.field] = self.value
        return tuple(result)


class Once(Steady):
    """A simulator that cannot start again in a process, even after it is closed."""

    def __init__(self):
        super().__init__()
        if seen:
            raise RuntimeError("The simulator has been started before.")
        seen.append(os.getpid())


class Mission(Steady):
    observation_space = spaces.Dict({"view": Steady.observation_space, "mission": spaces.Text(9)})

    def observe(self):
        return {"view": super().observe(), "mission": "go"}


class SteadyCopies(gym.vector.VectorEnv):
    """`Steady` as a vector env, whose `step_copies` has one flag for an ending, or two."""

    metadata: ClassVar = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = Steady.observation_space, Steady.action_space

    def __init__(self, num_envs, max_episode_steps, length, flags):
        self.num_envs, self.t = num_envs, np.zeros(num_envs, int)
        self.limit, self.length, self.flags = max_episode_steps, length, flags

    def reset_copies(self, copies, seeds):
        self.t[copies] = 0
        return np.ones((len(copies), 2), np.float32)

    def step_copies(self, copies, actions):
        self.t[copies] += 1
        seen.append("step_copies")
        terminated, truncated = self.t[copies] == self.length, self.t[copies] == self.limit
        flags = (terminated, truncated) if self.flags == 2 else (terminated | truncated,)
        return np.ones((len(copies), 2), np.float32), np.ones(len(copies)), *flags


def one_steady_copy(length, flags):
    return Steady(length)


gym.register("OneCopy-v0", one_steady_copy, max_episode_steps=4)
gym.register("Copies-v0", one_steady_copy, vector_entry_point=SteadyCopies, max_episode_steps=4)


class ShapeSpy(torch.nn.Flatten):
    def __init__(self, shape):
        super().__init__()
        seen.append(tuple(shape))


class SpySettings(extend.ActorCriticSettings, extend.UnrollSettings):
    pass


class SpyLearner(extend.UnrollLearner):
    """It keeps each batch, with the log-probabilities as the learner computes them."""

    def learn_from(self, batch):
        outputs, _ = extend.forward_over(batch, self.policy)
        log_probs, _ = self.policy.log_probs_and_entropy(outputs, batch["actions"])
        seen.append(batch | {"learner_log_probs": log_probs.detach()})
        rewards = batch["rewards"] + 1
        extend.policy_gradient_loss(log_probs, rewards, batch["valid"]).backward()
        return self.step()


Spy = extend.Algorithm(SpySettings, extend.SamplingActor, SpyLearner)
