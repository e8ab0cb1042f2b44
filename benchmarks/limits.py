"""The steps a second that an experiment could reach if it spent nothing but on env and network.

The network is timed on one core at a batch of 256, on inputs that are ready. Optimisers, losses,
copies and messages count as free.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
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
    weights: float  # Reading a set of them from memory, as each member of a population must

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
    spec = setup.spec
    if (
        spec.head not in ("actor_critic", "q", "direct") and spec.hidden
    ):  # One of its several networks, or layers
        spec = replace(spec, head="actor_critic", critic="none", options={}, search={}, game={})
    if not setup.settings.uses_gradients:
        precision = "float32"
    policy, rng = make_policy(spec, 0, "cpu", precision), np.random.default_rng(0)
    actions = policy.actions

    def step() -> None:
        envs.step(actions.greedy(rng.uniform(-1, 1, (_ENVS, actions.size))))

    def forward() -> torch.Tensor:
        state, first = torch.zeros(_ENVS, policy.state_size), torch.zeros(_ROWS, _ENVS).bool()
        heads, _ = policy.from_inputs(inputs, None, state, first)
        return sum(head.sum() for head in heads.values())

    with compute_threads(1), ExitStack() as stack:
        env_s, inputs = 0.0, torch.zeros(_ENVS * _ROWS, *policy.observations.shape)
        if not setup.source.seats:  # The rules of a game count as free.
            envs = make_vec_env(setup.source, policy.codecs, _ENVS, subsets=False)
            stack.callback(envs.close)
            seen = torch.from_numpy(envs.reset(np.arange(_ENVS)).repeat(_ROWS, axis=0))
            inputs = policy.normalizer(policy.observations.split(seen)[0], policy.torso_dtype)
            env_s = seconds_per_call(step, seconds) / _ENVS
        policy.normalizer.forward = lambda ready, *_: ready
        members = policy.flat.repeat(_ENVS, 1)
        return Costs(
            env_s,
            seconds_per_call(torch.no_grad()(forward), seconds) / len(inputs),
            seconds_per_call(lambda: forward().backward(), seconds) / len(inputs),
            seconds_per_call(members.sum, seconds / 4) / _ENVS,
        )


def network_seconds(setup: Setup, forward: float, both: float) -> float:
    """The passes that the algorithm makes for each step."""
    settings = setup.settings
    samples = getattr(settings, "samples_per_insert", 0)
    match settings.name:
        case "es" | "hill_climb":  # Each member of es is normalised on a batch for each episode.
            return forward * (1 + settings.reference_size / setup.source.max_length)
        case "a3c" | "a2c" | "reinforce" | "bc":  # Acting could be their forward pass.
            return both
        case "dqn" | "apex" | "rainbow" | "r2d2":
            targets = 1 + bool(settings.double_q or getattr(settings, "munchausen", 0))
            return forward + samples * (
                both + (1 if settings.name == "r2d2" else targets) * forward
            )
        case (
            "sac" | "td3"
        ):  # Two critics and their targets; the policy's gradient goes through both.
            climbing = (both + 4 * forward) / settings.policy_every
            return forward + samples * (2 * both + 3 * forward + climbing)
        case "pets":
            imagined = settings.candidates * settings.horizon * settings.iterations
            return imagined * forward + samples * settings.ensemble * both
        case "muzero":
            sample = settings.window * forward + (1 + settings.model_steps) * both
            return (1 + settings.simulations) * forward + samples * sample
        case "alphazero":
            return (1 + settings.simulations) * forward + samples * both
        case "dagger":
            return 2 * forward + samples * both
        case "gail" | "airl":  # The discriminator's batch is as large again, and half the expert's.
            return 2 * forward + (settings.epochs + settings.discriminator_epochs) * both
    return forward + getattr(settings, "epochs", 1) * both


def limit(setup: Setup, costs: Costs, cores: int) -> float:
    name = setup.settings.name
    own_weights = costs.weights * (name in ("es", "hill_climb"))
    network = network_seconds(setup, costs.forward, costs.both)
    return cores / (costs.env * (name != "bc") + own_weights + network)
