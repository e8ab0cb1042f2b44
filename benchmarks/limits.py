"""The steps a second that an experiment could reach if it spent nothing but on env and network.

The network is timed on one core at a batch of 256, on inputs that are ready. Optimisers, losses,
copies and messages count as free.
"""

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from actors.envs.vec_env import make_vec_env
from actors.policies.registry import make_policy
from actors.process import compute_threads
from cluster.run.resolution import resolve
from learner.protocol import Setup
from troupe import experiments

_ENVS, _ROWS = 16, 16


class Costs(NamedTuple):
    """Seconds a step."""

    env: float
    forward: float
    both: float  # Forward and backward

    def __str__(self) -> str:
        return ", ".join(f"{name} {cost * 1e6:.0f} µs" for name, cost in self._asdict().items())


def setup_of(*words: str) -> Setup:
    source, overrides = experiments.parse_words([*words, "stop.steps=1"])
    return resolve(experiments.override(experiments.load(source)[0], overrides)).setup


def seconds_per_call(work: Callable[[], object], seconds: float) -> float:
    work()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


def costs_of(setup: Setup, precision: str = "auto", seconds: float = 1.0) -> Costs:
    policy, rng = make_policy(setup.spec, 0, "cpu", precision), np.random.default_rng(0)
    actions = policy.actions

    def step() -> None:
        envs.step(actions.greedy(rng.uniform(-1, 1, (_ENVS, actions.size))))

    def forward() -> torch.Tensor:
        state, first = torch.zeros(_ENVS, policy.state_size), torch.zeros(_ROWS, _ENVS).bool()
        heads, _ = policy.from_inputs(inputs, None, state, first)
        return sum(head.sum() for head in heads.values())

    envs = make_vec_env(setup.source, policy.codecs, _ENVS, subsets=False)
    with compute_threads(1), closing(envs):
        seen = torch.from_numpy(envs.reset(np.arange(_ENVS)).repeat(_ROWS, axis=0))
        inputs = policy.normalizer(policy.observations.split(seen)[0], policy.torso_dtype)
        policy.normalizer.forward = lambda ready, *_: ready
        return Costs(
            seconds_per_call(step, seconds) / _ENVS,
            seconds_per_call(torch.no_grad()(forward), seconds) / len(seen),
            seconds_per_call(lambda: forward().backward(), seconds) / len(seen),
        )


def limit(setup: Setup, costs: Costs, cores: int) -> float:
    settings = setup.settings
    if not settings.uses_gradients:
        network = costs.forward
    elif settings.name in ("a3c", "a2c", "reinforce"):  # Acting could be their forward pass.
        network = costs.both
    elif hasattr(settings, "double_q"):
        sample = costs.both + (1 + settings.double_q) * costs.forward
        network = costs.forward + settings.samples_per_insert * sample
    else:
        network = costs.forward + getattr(settings, "epochs", 1) * costs.both
    return cores / (costs.env + network)
