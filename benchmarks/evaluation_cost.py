"""Steps a second with default evaluation, as a share of those without. The two take turns.

A rate runs from the first step to the run's end, so the closing evaluation counts.
"""

import argparse
import os
from pathlib import Path
from statistics import mean

from harness import train

EXPERIMENTS = {
    "cartpole": ["cartpole", "stop.return=null", "stop.steps=null"],
    "pong": ["pong", "stop.return=null"],
    "slow": ["algorithm.name=impala", "algorithm.batch_steps=256", "env.id=plain_envs:Laborious"],
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", choices=list(EXPERIMENTS), default=list(EXPERIMENTS))
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument("--turns", type=int, default=2)
parser.add_argument("--address", default="local")
arguments = parser.parse_args()
os.chdir(Path(__file__).parent)  # So that the command finds plain_envs.


def rate(*words):
    common = f"stop.seconds={arguments.seconds}", f"cluster.address={arguments.address}"
    with train(*words, *common) as result:
        first, last = next(m for m in result.metrics if m["env_steps"]), result.metrics[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


for name in arguments.names:
    rates = {"auto": [], "0": []}
    for turn in range(arguments.turns):
        for episodes in sorted(rates, reverse=turn % 2):
            rates[episodes].append(rate(*EXPERIMENTS[name], f"eval.episodes={episodes}"))
    default, without = map(mean, rates.values())
    print(f"{name}: {default:,.0f} of {without:,.0f}: {default / without:.1%}", flush=True)
