"""Defaults against defaults: how soon troupe has the best score of 5 minutes of Stable-Baselines3.

The ten tasks were fixed before any default was changed for them.
"""

import argparse
import json
import math
import os
import site
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from harness import peer_python, train

from replay_server.limits import cpu_count

PEER_S = 300
FLAT_VIEW = ["minigrid.wrappers:ImgObsWrapper", "gymnasium.wrappers:FlattenObservation"]
# The algorithm, the episodes of one of the peer's evaluations, and wrappers
TASKS = {
    "highway_env:highway-fast-v0": ("ppo", 6, []),
    "CartPole-v1": ("dqn", 20, []),
    "Acrobot-v1": ("ppo", 40, []),
    "Pendulum-v1": ("sac", 40, []),
    "Reacher-v5": ("sac", 60, []),
    "InvertedDoublePendulum-v5": ("ppo", 10, []),
    "Hopper-v5": ("ppo", 10, []),
    "Swimmer-v5": ("ppo", 6, []),
    "minigrid:MiniGrid-DoorKey-5x5-v0": ("ppo", 20, FLAT_VIEW),
    "popgym:popgym-HigherLowerEasy-v0": ("ppo", 100, []),
}


def run_peer(env: str, **more):
    algorithm, episodes, wrappers = TASKS[env]
    settings = {"env": env, "algorithm": algorithm, "episodes": episodes, "wrappers": wrappers}
    program = Path(__file__).with_name("peer_programs") / "run_sb3_defaults.py"
    words = [python, program, json.dumps(settings | {"seconds": PEER_S, "seed": 1} | more)]
    printed = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def peer_result(env: str) -> dict:
    file = arguments.peer_results / f"{env.rpartition(':')[2]}.json"
    if not file.exists():
        file.write_text(json.dumps(run_peer(env)))
    return json.loads(file.read_text())


def at_full_speed(env: str, theirs: dict) -> dict:
    """The peer's runs shared the cores. If it is faster alone, its time is cut in proportion."""
    rate = theirs["steps"] / PEER_S
    share = min(1, rate / run_peer(env, timed_steps=round(4 * rate)))
    return theirs | {"seconds": share * theirs["seconds"]}


def our_seconds(env: str, theirs: dict, seed: int) -> float:
    """Of the whole command, which confirms the score on fresh episodes."""
    algorithm, _, wrappers = TASKS[env]
    limit_s = max(60, theirs["seconds"])  # A run fails if it ends before its first update.
    stop = {"return": theirs["score"], "seconds": limit_s}
    words = f"env={json.dumps({'id': env, 'wrappers': wrappers})}", f"stop={json.dumps(stop)}"
    with train(f"algorithm.name={algorithm}", *words, f"seed={seed}") as run:
        last = run.metrics[-1]
    print(f"  seed {seed}: {last['eval_return_mean']} after {run.wall_s:.1f} s", flush=True)
    return run.wall_s if last["seconds"] < limit_s else math.inf


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peer_results", type=Path, help="a folder; results that it holds are reused")
parser.add_argument("--envs", nargs="+", choices=TASKS, default=TASKS)
parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
arguments = parser.parse_args()
arguments.peer_results.mkdir(parents=True, exist_ok=True)
python = peer_python("sb3")
os.environ["PYTHONPATH"] = site.getsitepackages([str(python.parents[1])])[0]  # For highway_env
with ThreadPoolExecutor(cpu_count()) as threads:
    results = dict(zip(arguments.envs, threads.map(peer_result, arguments.envs), strict=True))
shares = []
for env, theirs in results.items() if arguments.seeds else ():
    theirs = at_full_speed(env, theirs)
    ours = sorted(our_seconds(env, theirs, seed) for seed in arguments.seeds)
    shares.append(median(ours) / theirs["seconds"])
    print(
        f"{env}, {TASKS[env][0]}: {theirs['score']:.3f} after {theirs['seconds']:.0f} s;",
        f"troupe {', '.join(f'{each:.1f}' for each in ours)} s: {shares[-1]:.2f}",
        flush=True,
    )
if shares:
    print(f"Median {median(shares):.2f} of its time, and at most {max(shares):.2f}")
