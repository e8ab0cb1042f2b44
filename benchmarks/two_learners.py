"""Updates a second of two one-thread learners and of one, on Pong with `nature`, taking turns.

The actors do next to nothing, so that the learners are the bound.
"""

import argparse
from statistics import mean

from live import steady_rate

PPO = ["algorithm.name=probes:RepeatedPPO", "algorithm.batch_steps=2048", "actors.envs=16"]
APEX = ["algorithm.name=probes:RestingApex", "algorithm.batch_size=2048", "actors.envs=16"]
RUNS = {
    "apex": [*APEX, "algorithm.samples_per_insert=null", "replay.min_size=2048"],
    "ppo": PPO,
    "ppo-one-minibatch": [*PPO, "algorithm.minibatch_steps=2048"],
}
COMMON = ["env.id=ALE/Pong-v5", "actors.count=1", "learner.threads=1", "learner.device=cpu"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", choices=list(RUNS), default=list(RUNS))
parser.add_argument("--seconds", type=float, default=15)
parser.add_argument("--turns", type=int, default=2)
arguments = parser.parse_args()

for name in arguments.names:
    rates = {1: [], 2: []}
    for turn in range(arguments.turns):
        for count in sorted(rates, reverse=turn % 2):
            words = *RUNS[name], *COMMON, f"learner.count={count}"
            rates[count].append(steady_rate(*words, seconds=arguments.seconds, key="updates"))
    one, two = map(mean, rates.values())
    print(f"{name}: {one:.3f} with one, {two:.3f} with two: {two / one:.2f}x", flush=True)
