"""How long recipes take to reach their score, and what the saved policy then scores."""

import argparse
import shutil
from pathlib import Path
from statistics import median, stdev

from harness import train
from limits import costs_of, setup_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="+", help="recipes, and key=value overrides for all of them")
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument("--episodes", type=int, default=20, help="fresh episodes for the saved policy")
parser.add_argument("--memory", action="store_true", help="sample memory every 10 s (Linux)")
parser.add_argument("--keep", type=Path, help="a folder into which to copy the runs")
arguments = parser.parse_args()

overrides = [word for word in arguments.words if "=" in word]
for recipe in [word for word in arguments.words if "=" not in word]:
    seconds, scores = [], []
    for seed in arguments.seeds:
        every_s = 10 if arguments.memory else None
        with train(recipe, f"seed={seed}", *overrides, memory_every_s=every_s) as result:
            last, evaluation = result.metrics[-1], result.evaluate(arguments.episodes)
            if arguments.keep:
                shutil.copytree(result.folder, arguments.keep / f"{recipe}-{seed}")
        if (setup := setup_of(recipe, *overrides)).source.settings.atari:
            step_s = costs_of(setup, seconds=2).env
            print(f"  the emulator alone makes {result.wall_s / step_s:,.0f} steps in this time")
        seconds.append(result.wall_s)
        scores.append(evaluation["mean"])
        error = stdev(evaluation["returns"]) / arguments.episodes**0.5
        positive = sum(score > 0 for score in evaluation["returns"]) / arguments.episodes
        reported = last["return_mean" if last["eval_return_mean"] is None else "eval_return_mean"]
        print(
            f"{recipe} seed {seed}: reported {reported:.2f} "
            f"after {result.wall_s:.1f} s and {last['env_steps']:,} steps; saved policy "
            f"{scores[-1]:.2f} ± {error:.2f} ({evaluation['mode']}), above zero in {positive:.1%}",
            flush=True,
        )
        for steps in (5e5, 1e6, 2e6, 5e6):  # For comparing with published curves
            if line := next((each for each in result.metrics if each["env_steps"] >= steps), None):
                print(f"  at {steps:,.0f} steps: {line['return_mean']}")
        if "replay_wait_share" in last:
            print(f"  the learner waited for batches {last['replay_wait_share']:.1%} of its time")
        if result.memory_gb:
            print("  memory in GB:", *(f"{size:.2f}" for size in result.memory_gb))
    print(
        f"{recipe} median: {median(seconds):.1f} s; saved policy {median(scores):.2f}", flush=True
    )
