"""Learning from 20 episodes of experts that troupe trains itself.

A score of 0 is random play, and 1 the expert's, on the same fresh episodes. Overrides such as
cluster.address=serial apply to every run that is measured.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import fmean, median

import gymnasium as gym
import numpy as np
import psutil
from harness import TROUPE, peer_python, peer_rates, train
from live import LiveRun

import troupe
from actors.datasets.files import write_dataset

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from demonstrations import cartpole, played, write

# The env, the recipe of its expert, and the number of episodes that score a policy
ENVS = {
    "cartpole": ("CartPole-v1", "cartpole", 100),
    "pendulum": ("Pendulum-v1", "pendulum-sac", 100),
    "halfcheetah": ("HalfCheetah-v5", "halfcheetah-sac", 20),
}
GOALS = {"bc": 0.9, "dagger": 0.95, "gail": 0.9, "airl": 0.8}
PEER = """
import sys, time, gymnasium, numpy as np, torch
from imitation.algorithms.bc import BC
from imitation.data.types import Transitions
from stable_baselines3.common.policies import ActorCriticPolicy
seen, acts = gymnasium.spaces.Box(-9, 9, (17,)), gymnasium.spaces.Box(-1, 1, (6,))
rng = np.random.default_rng(0)
obs, actions = (rng.random((20_000, n), "f") for n in (17, 6))
data = Transitions(obs, actions, np.full(20_000, {}), obs, np.zeros(20_000, bool))
for threads in (1, 2):
    torch.set_num_threads(threads)
    policy = ActorCriticPolicy(seen, acts, lambda _: 1e-3, net_arch={"pi": [256, 256], "vf": []})
    bc = BC(observation_space=seen, action_space=acts, policy=policy, demonstrations=data,
            batch_size=256, rng=rng, device="cpu")
    started = time.perf_counter()
    bc.train(n_batches=600, progress_bar=False, log_interval=10**9)
    print(600 * 256 / (time.perf_counter() - started))
"""


def expert(task):
    """Its run folder and its dataset, which are made once."""
    run, data = arguments.work / f"{task}-expert", arguments.work / task
    if not run.exists():
        subprocess.run([TROUPE, "train", ENVS[task][1], f"out={run}"], check=True)
    if not data.exists():
        troupe.record(run, data, episodes=20)
    return run, data


def random_score(env, episodes):
    scores = []
    for seed in range(episodes):
        env.reset(seed=seed), env.action_space.seed(seed), scores.append(0.0)
        ends = ()
        while not any(ends):
            _, reward, *ends, _ = env.step(env.action_space.sample())
            scores[-1] += reward
    return fmean(scores)


def scores(task):
    """Each run ends after 10 minutes, or at a score a little above its goal."""
    (env, _, episodes), (run, data) = ENVS[task], expert(task)
    worst, best = random_score(gym.make(env), episodes), troupe.evaluate(run, episodes, 7).mean
    print(f"{task}: random play gets {worst:.0f}, and the expert {best:.0f}")
    for name in [word for word in arguments.words if word in GOALS] or GOALS:
        words = [f"algorithm.name={name}", f"env.id={env}", f"data.path={data}", "stop.seconds=600"]
        words += [f"stop.return={worst + (GOALS[name] + 0.02) * (best - worst):.1f}"]
        words += [f"algorithm.expert={run}"] * (name == "dagger")
        shares, seconds = [], []
        for seed in arguments.seeds:
            with train(*words, *overrides, f"seed={seed}") as result:
                shares.append((result.evaluate(episodes)["mean"] - worst) / (best - worst))
            seconds.append(result.wall_s)
        each = ", ".join(f"{share:.2f}" for share in shares)
        print(f"{name}: {median(shares):.2f} ({each}) after {median(seconds):.0f} s", flush=True)


def bad():
    """An expert that always pushes left lasts 9.4 steps, and random play 22."""
    with tempfile.TemporaryDirectory() as scratch:
        data = cartpole(f"{scratch}/left", lambda _: 0, 20)
        for name in ("bc", "gail", "airl"):
            words = (
                f"algorithm.name={name}",
                "env.id=CartPole-v1",
                f"data.path={data}",
                "stop.steps=6e4",
            )
            lengths = []
            for seed in arguments.seeds:
                with train(*words, *overrides, f"seed={seed}") as result:
                    lengths.append(result.evaluate(100)["mean"])
            print(f"{name} lasts {median(lengths):.1f} steps", flush=True)


def speed():
    """HalfCheetah's sizes, 2x256, and batches of 256, from the disk."""
    env, rng = gym.make("HalfCheetah-v5"), np.random.default_rng(0)
    words = "algorithm.name=bc", "env.id=HalfCheetah-v5", "network.hidden=[256,256]", *overrides
    flags = dict.fromkeys(("rewards", "terminations", "truncations"), np.zeros(1000))
    theirs = max(peer_rates(peer_python("imitation"), PEER))
    for count in (200, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            episodes = (
                {"observations": rng.random((1001, 17)), "actions": rng.random((1000, 6), "f")}
                | flags
                for _ in range(count)
            )
            write_dataset(data := Path(scratch, "data"), env, episodes)
            with LiveRun(scratch, *words, f"data.path={data}", "stop.steps=1e15") as run:
                run.wait_for(lambda: run.now("updates"), "an update")
                ours, memory = (
                    run.rate("trained_steps", 10),
                    psutil.Process(run.driver.pid).memory_info().rss,
                )
        print(
            f"{1000 * count:,} steps on disk: {ours:,.0f} samples a second, {ours / theirs:.2f}x "
            f"imitation's {theirs:,.0f}, in {memory / 1e6:.0f} MB"
        )


def head_start():
    """PPO's env steps to -200 on Pendulum: alone, and after cloning 20 episodes, which count."""
    steps = {"alone": [], "cloned": []}
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            troupe.record(expert("pendulum")[0], f"{scratch}/few", episodes=20, seed=seed)
            common = f"seed={seed}", *overrides
            words = (
                "algorithm.name=bc",
                "env.id=Pendulum-v1",
                f"data.path={scratch}/few",
                "stop.updates=2000",
            )
            with train(*words, *common) as cloned:
                print(f"seed {seed}: cloning alone gets {cloned.evaluate(100)['mean']:.0f}")
                for name, more in (
                    ("alone", []),
                    ("cloned", [f"algorithm.transfer.run={cloned.folder}"]),
                ):
                    with train(
                        "pendulum-ppo", "eval.every_steps=8192", "stop.steps=4e5", *common, *more
                    ) as result:
                        steps[name].append(result.metrics[-1]["env_steps"] + 4000 * len(more))
                        score = result.evaluate(100)["mean"]
                        print(f"  {name}: {steps[name][-1]} steps, {score:.0f}")
    print(f"{steps}: {median(steps['cloned']) / median(steps['alone']):.2f} of the steps")


def reward():
    """AIRL's reward from Pendulum, trained on afresh under half as much gravity again."""
    heavy, shares = (
        ("pendulum-ppo", "env.kwargs.g=15", "stop={return: null, steps: 4e5}", *overrides),
        [],
    )
    with train(*heavy) as result:
        best, worst = result.evaluate(100)["mean"], random_score(gym.make("Pendulum-v1", g=15), 100)
    for seed in arguments.seeds:
        words = "algorithm.name=airl", "env.id=Pendulum-v1", f"data.path={expert('pendulum')[1]}"
        with train(*words, "stop.steps=2e5", *overrides, f"seed={seed}") as airl:
            wrapper = f"{{name: 'troupe:LearnedRewards', kwargs: {{run: {airl.folder}}}}}"
            learned = f"env.wrappers=[{wrapper}]", "eval.env.wrappers=[]", f"seed={seed}"
            with train(*heavy, *learned) as result:
                shares.append((result.evaluate(100)["mean"] - worst) / (best - worst))
    print(f"{median(shares):.2f} {np.round(shares, 2)}, where the true reward gets {best:.0f}")


def maxent():
    """Four rooms with sure moves. The expert takes a random step one time in ten."""
    env = gym.make("troupe/FourRooms-v0", slip=0)
    best = troupe.value_iteration(env, 0.9).policy
    for seed in arguments.seeds:
        rng = np.random.default_rng(seed)
        shown = played(
            env, lambda at, rng=rng: best[at] if rng.random() < 0.9 else rng.integers(4), 200
        )
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            found = troupe.maxent_irl(env, write("shown", env, shown))
        gap = np.abs(found.visits - found.expert_visits).sum() / found.expert_visits.sum()
        print(f"seed {seed}: the visits differ by {gap:.2%} in all")


TASKS = {task.__name__: task for task in (bad, speed, head_start, reward, maxent)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "words", nargs="*", help=f"any of {', '.join([*ENVS, *TASKS, *GOALS])}; and overrides"
)
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument(
    "--work",
    type=Path,
    default=Path(tempfile.gettempdir(), "troupe-experts"),
    help="an absolute path for the experts",
)
arguments = parser.parse_args()
overrides = [word for word in arguments.words if "=" in word]
for word in [word for word in arguments.words if word in ENVS | TASKS] or [*ENVS, *TASKS]:
    print(word, flush=True)
    scores(word) if word in ENVS else TASKS[word]()
