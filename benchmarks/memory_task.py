"""A task that needs memory, with and without the LSTM."""

import os
from pathlib import Path
from statistics import median

from harness import train

os.chdir(Path(__file__).parent)
for algorithm in ("a3c", "impala", "ppo", "pqn"):
    for lstm, seeds in (("true", (1, 2, 3)), ("false", (1,))):
        scores, steps = [], []
        for seed in seeds:
            words = [f"algorithm.name={algorithm}", f"network.lstm={lstm}", f"seed={seed}"]
            limits = ["stop.steps=4e5", "stop.return=0.98", "cluster.address=serial"]
            with train("env.id=plain_envs:Recall", *words, *limits) as result:
                scores.append(result.evaluate(1000)["mean"])
                steps.append(result.metrics[-1]["env_steps"])
        print(f"{algorithm}, lstm {lstm}: {scores} after {median(steps):,} steps", flush=True)
