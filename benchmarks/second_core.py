"""What Ray makes of the cores with a small network: beside one thread, and with too many actors."""

import argparse
from statistics import median

from harness import spread
from live import steady_rate

from replay_server.limits import cpu_count

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithms", nargs="*", default=["ppo", "pqn", "apex", "dqn", "impala"])
parser.add_argument("--env", default="Acrobot-v1")
parser.add_argument("--seconds", type=float, default=12)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
for name in arguments.algorithms:
    sides = {"one thread": ["cluster.address=serial", "learner.threads=1"], "Ray": []}
    if name == "impala":
        sides = {f"{n} actors": [f"actors.count={n}"] for n in (cpu_count(), 10 * cpu_count())}
    rates = {side: [] for side in sides}
    for _ in range(arguments.repeats):
        for side, words in sides.items():
            task = f"algorithm.name={name}", f"env.id={arguments.env}"
            rates[side].append(steady_rate(*task, *words, seconds=arguments.seconds))
    before, after = map(median, rates.values())
    figures = ", ".join(f"{side} {spread(each)}" for side, each in rates.items())
    print(f"{name}: {figures}: {after / before:.2f}x", flush=True)
