"""Trained steps a second on Atari, as a share of what this machine could do with no overhead.

The limit is cores / (env + forward + forward-and-backward), each timed on one core with plain
library calls at a batch of 256. A3C reuses its forward pass, so it has no separate forward term.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from harness import train
from torch import nn

from actors.envs import find_env
from actors.process import compute_threads, cpu_count
from actors.settings import EnvSettings

BATCH = 256


def seconds_per_step(work: Callable[[], object], steps: int) -> float:
    work()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < 3:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls / steps


def costs(game: str) -> tuple[float, float, float]:
    env, rng = AtariVectorEnv(game, 16, num_threads=1), np.random.default_rng(0)
    env.reset(seed=0)
    actions = int(env.single_action_space.n)
    network = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 64, 4, 2), nn.ReLU(inplace=True)),
        *(nn.Conv2d(64, 64, 3, 1), nn.ReLU(inplace=True)),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, actions + 1)),
    ).to(memory_format=torch.channels_last)
    frames = torch.rand(BATCH, 4, 84, 84).contiguous(memory_format=torch.channels_last)
    with compute_threads(1):
        return (
            seconds_per_step(lambda: env.step(rng.integers(actions, size=16)), 16),
            seconds_per_step(torch.no_grad()(lambda: network(frames)), BATCH),
            seconds_per_step(lambda: network(frames).sum().backward(), BATCH),
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("overrides", nargs="*", help="key=value")
parser.add_argument("--env", default="ALE/Pong-v5")
parser.add_argument("--algorithms", nargs="+", default=["a3c", "impala"])
parser.add_argument("--seconds", type=int, default=90)
arguments = parser.parse_args()

env, forward, both = costs(find_env(EnvSettings(id=arguments.env)).spec.kwargs["game"])
print(
    f"Microseconds a step: env {env * 1e6:.0f}, forward {forward * 1e6:.0f}, both {both * 1e6:.0f}"
)
for name in arguments.algorithms:
    limit = cpu_count() / (env + both + (0 if name == "a3c" else forward))
    words = [f"env.id={arguments.env}", f"stop.seconds={arguments.seconds}", *arguments.overrides]
    with train(f"pong-{name}", "stop.return=null", *words) as result:
        rate = result.rate("trained_steps")
    print(
        f"{name}: {rate:,.0f} trained steps a second, {rate / limit:.0%} of {limit:,.0f}",
        flush=True,
    )
