"""Option-critic beside A2C in four rooms, when the goal moves from a doorway into a room.

Both have 32 envs, rollouts of 32 and one learning rate. A run has recovered once its last 100
episodes take 30 steps on average; the best policy takes about 17.
"""

import argparse
import tempfile
from statistics import median

import numpy as np

import troupe
from actors.envs.four_rooms import CELLS
from troupe import experiments

LOWER_RIGHT = [state for state, (y, x) in enumerate(CELLS) if y > 7 and x > 6]
RECOVERED = 30


def recovery(name, seed):
    """The env steps from the move to the recovery, and the options' mean length by then."""
    moved = {}

    def watch(event):
        metrics = event.metrics
        if not moved and metrics["env_steps"] >= arguments.before:
            event.set_env_attr("goal", int(np.random.default_rng(seed).choice(LOWER_RIGHT)))
            moved.update(metrics)
        elif (
            moved
            and metrics["episodes"] > moved["episodes"] + 150
            and metrics["length_mean"] <= RECOVERED
        ):
            event.stop()

    settings = {
        "algorithm.name": name,
        "env.id": "troupe/FourRooms-v0",
        "seed": seed,
        "eval.episodes": 0,
    }
    settings |= {"cluster.address": "serial", "stop.steps": arguments.before + arguments.after}
    settings |= {"algorithm": {"lr": arguments.lr, "entropy_weight": 0.01}}
    if name == "option_critic":
        settings |= experiments.parse_overrides(arguments.overrides)
    with tempfile.TemporaryDirectory() as scratch:
        last = troupe.train(settings, {"out": f"{scratch}/run"}, callbacks=[watch]).metrics
    return (
        last["env_steps"] - moved["env_steps"],
        last.get("option_length", 0),
        moved["length_mean"],
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("overrides", nargs="*", help="for option_critic")
parser.add_argument("--names", nargs="+", default=["a2c", "option_critic"])
parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 21))
parser.add_argument("--before", type=int, default=100_000, help="env steps before the move")
parser.add_argument("--after", type=int, default=300_000, help="the most env steps after it")
parser.add_argument("--lr", type=float, default=3e-3)
arguments = parser.parse_args()
for name in arguments.names:
    steps, lengths, before = zip(*(recovery(name, seed) for seed in arguments.seeds), strict=True)
    print(
        f"{name}: episodes of {median(before):.0f} steps before the move; recovers after a median "
        f"{median(steps):,.0f} steps, and a mean {np.mean(steps):,.0f}; "
        f"{sum(each >= arguments.after - 2000 for each in steps)} never do"
        + (f"; options last {median(lengths):.1f} steps" if any(lengths) else ""),
        flush=True,
    )
