"""SAC beside Stable-Baselines3 and SBX, and the off-policy methods on the tasks that they are for.

Overrides such as cluster.address=serial apply to all of troupe's runs. For the other MuJoCo
tasks and for Rainbow, give their recipes to time_to_score.py.
"""

import argparse
import os
import shutil
from contextlib import closing
from pathlib import Path
from statistics import median

import peer_runs
from harness import train
from live import steady_rate

from replay_server.limits import cpu_count

LIBRARIES = {"sb3": "stable_baselines3", "sbx": "sbx"}
ONE_UPDATE_A_STEP = "algorithm={samples_per_insert: 256, policy_every: 1}"
SUCCESS = "env.info_keys=[is_success]"


def peer_settings(peer, env, **more):
    return {"program": "sac", "library": LIBRARIES[peer], "env": env, "threads": cpu_count()} | more


def peer_rate(peer):
    return peer_runs.rate(peer, peer_settings(peer, "HalfCheetah-v5"), arguments.seconds)


def rate():
    """HalfCheetah with 2x256 networks, batches of 256, and one update of all of them a step."""
    words = "halfcheetah-sac", ONE_UPDATE_A_STEP, *overrides
    ours = steady_rate(*words, seconds=arguments.seconds, key="updates")
    for peer in LIBRARIES:
        theirs = peer_rate(peer)
        print(f"troupe makes {ours:.0f} steps a second, {ours / theirs:.2f}x {peer}'s {theirs:.0f}")


def runs(*words, episodes=100):
    """The median seconds of the command, over the seeds."""
    seconds = []
    for seed in arguments.seeds:
        with train(*words, *overrides, f"seed={seed}") as run:
            saved, steps = run.evaluate(episodes), run.metrics[-1]["env_steps"]
            if arguments.keep:
                shutil.copytree(run.folder, arguments.keep / f"{name}-{seed}", dirs_exist_ok=True)
        seconds.append(run.wall_s)
        success = f", {saved['info']['is_success']:.0%} successes" if saved["info"] else ""
        print(f"seed {seed}: {run.wall_s:.1f} s, {steps:,} steps; {saved['mean']:.2f}{success}")
    return median(seconds)


def pendulum():
    """Stable-Baselines3 plays 20 episodes every 400 steps, which its time leaves out."""
    ours, theirs = runs("pendulum-sac"), []
    for seed in arguments.seeds:
        settings = peer_settings("sb3", "Pendulum-v1", seed=seed, episodes=20)
        with closing(peer_runs.progress("sb3", settings)) as reports:
            report = next(each for each in reports if (each.score or -1e9) >= -200)
        theirs.append(report.seconds - report.unclocked_s)
        print(f"sb3, seed {seed}: {theirs[-1]:.1f} s, {report.steps:,} steps")
    print(f"{ours:.1f} s is {ours / median(theirs):.2f} of sb3's {median(theirs):.1f}")


def halfcheetah():
    ours, theirs = runs("halfcheetah-sac", episodes=20), 100_000 / peer_rate("sb3")
    print(f"{ours:.0f} s is {ours / theirs:.2f} of the {theirs:.0f} of sb3's 100,000 steps")


def bits():
    """Flipping 30 bits with hindsight, and for as long as that may take without."""
    words = "algorithm.name=dqn", "env.id=plain_envs:BitFlip", SUCCESS, "stop.steps=3e5"
    runs(*words, "algorithm.her=true", "stop.return=-15.5")
    runs(*words, "network.hidden=[256]")


def fetch():
    runs("fetchreach-sac", SUCCESS)


def memory():
    env = "env.id=popgym:popgym-RepeatPreviousEasy-v0"
    runs("algorithm.name=r2d2", env, "stop={return: 0.9, steps: 5e5}")


TASKS = {task.__name__: task for task in (rate, pendulum, halfcheetah, bits, fetch, memory)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="*", help=f"any of {', '.join(TASKS)}; and key=value overrides")
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument("--seconds", type=float, default=10, help="over which a rate is measured")
parser.add_argument("--keep", type=Path, help="an absolute path into which to copy the runs")
arguments = parser.parse_args()
overrides = [word for word in arguments.words if "=" in word]
os.chdir(Path(__file__).parent)  # So that the command finds plain_envs.
for name in [word for word in arguments.words if "=" not in word] or TASKS:
    print(name, flush=True)
    TASKS[name]()
