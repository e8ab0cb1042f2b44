"""Every algorithm and interface, on envs that nothing was tuned on, each as a share of its limit.

`serial` goes through Python on one core: every algorithm, kind of observation and size of network.
`ray` goes through the command, on all cores. `large` has ten times the usual of one thing.
`others` has the algorithms that need a dataset, a game or several agents.
`commands` times what is done with a run afterwards.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch
from harness import TROUPE, Result, train
from limits import costs_of, limit, setup_of
from live import steady_rate

import troupe
from actors.policies.base import Policy
from learner.algorithms import ALGORITHMS
from replay_server.limits import cpu_count
from troupe.experiments import parse_overrides

_REPORT_INTERVAL = "cluster.metrics.reporter._INTERVAL_S"
SMALL_AND_LARGE = {
    "vector": ["network.hidden=[64,64]", "network.hidden=[512,512]"],
    "dict": ["network.name=small_cnn", "network.name=nature"],
    "image": ["network.name=small_cnn", "network.name=nature"],
}
ENVS = {
    "vector": ["env.id=MountainCar-v0"],
    "dict": ["env.id=plain_envs:Camera", "env.kwargs.space=dict"],
    "image": ["env.id=plain_envs:Camera", "env.kwargs.space=box"],
}
# So that a few seconds hold several updates
BRIEF = dict.fromkeys(("apex", "dqn", "rainbow", "r2d2"), ("replay.min_size=300",))
BRIEF |= dict.fromkeys(("es", "hill_climb"), ("algorithm.population=32",))
BRIEF |= dict.fromkeys(("sac", "td3"), ("replay.min_size=100", "env.id=MountainCarContinuous-v0"))
BRIEF["pets"] = ("env.id=MountainCarContinuous-v0",)
VECTORS_ONLY = "sac", "td3", "pets", "muzero"
IMITATORS = "bc", "dagger", "gail", "airl"
SEARCHERS = "alphazero", "td_lambda", "td_leaf", "treestrap", "samuel"
GENERAL = [name for name in ALGORITHMS if name not in (*IMITATORS, *SEARCHERS, "menace")]
TABLE = ["algorithm.name=q_table", "env.id=FrozenLake8x8-v1"]


def case(algorithm: str, observations: str, *more: str) -> list[str]:
    return [f"algorithm.name={algorithm}", *ENVS[observations], *BRIEF.get(algorithm, ()), *more]


def ceiling(words: list[str], cores: int) -> float:
    setup = setup_of(*words)
    return limit(setup, costs_of(setup, seconds=0.1), cores)


def report(words: list[str], rate: float, most: float) -> None:
    label = " ".join(word.partition(".")[2] for word in words)
    print(f"{rate / most:4.0%} of {most:9,.0f}: {rate:9,.0f}  {label}", flush=True)


def serial_run(words: list[str], seconds: float) -> Result:
    settings = parse_overrides([*words, "cluster.address=serial", "eval.episodes=0"])
    settings |= {"learner.threads": 1, "stop.seconds": seconds}
    with tempfile.TemporaryDirectory() as scratch, patch(_REPORT_INTERVAL, 0.05):
        result = Result(Path(scratch, "run"))
        with suppress(troupe.RunError):  # It has made no update.
            troupe.train(settings | {"out": str(result.folder)})
        is_enough = len({line["trained_steps"] for line in result.read_metrics()}) >= 4
    return result if is_enough or seconds > 60 else serial_run(words, 3 * seconds)


def in_python(cases: list[list[str]]) -> None:
    for words in cases:
        most = ceiling(words, cores=1)
        result = serial_run(words, 2.0 if most > 4000 else 4.0)
        report(words, result.rate("trained_steps", warm_up_s=0), most)


def serial(algorithms: list[str]) -> None:
    cases = [TABLE] * ("q_table" in algorithms)
    for name, (kind, networks) in product(algorithms, SMALL_AND_LARGE.items()):
        if name != "q_table" and (kind == "vector" or name not in VECTORS_ONLY):
            cases += [case(name, kind, network) for network in networks]
        if name in ("a3c", "impala", "ppo", "pqn"):
            cases.append(case(name, kind, networks[0], "network.lstm=true"))
    in_python(cases)


def searching(words: list[str]) -> None:
    """How many positions a search judges is its own choice, so they are counted."""
    rows, through = Counter(), Policy.through

    def counting(policy, torso, inputs):
        rows[torch.is_grad_enabled()] += len(inputs)
        return through(policy, torso, inputs)

    costs = costs_of(setup_of(*words), seconds=0.1)
    with patch.object(Policy, "through", counting):
        result = serial_run(words, 6.0)
    spent_s = rows[False] * costs.forward + rows[True] * costs.both
    most = result.metrics[-1]["env_steps"] / spent_s
    report(words, result.rate("trained_steps", warm_up_s=0), most)


def others(_: list[str]) -> None:
    with train(*case("ppo", "vector"), "stop.steps=1", "cluster.address=serial") as expert:
        troupe.record(expert.folder, data := expert.folder / "data", 20)
        given = {"dagger": f"algorithm.expert={expert.folder}"}
        in_python([case(n, "vector", given.get(n, f"data.path={data}")) for n in IMITATORS])
    for name in SEARCHERS:
        searching([f"algorithm.name={name}", "env.id=open_spiel/breakthrough"])
    for agents in (2, 50):
        team = ["algorithm.name=ppo", "env.id=plain_teams:Crowd", f"env.kwargs.agents={agents}"]
        rate = serial_run(team, 4.0).rate("trained_steps", warm_up_s=0)
        print(f"ppo with {agents} agents: {rate:,.0f} steps a second", flush=True)


def on_ray(cases: list[list[str]]) -> None:
    for words in cases:
        most = ceiling(words, cpu_count())  # First, since a run's processes take a while to go.
        report(words, steady_rate(*words, seconds=4), most)


def ray(algorithms: list[str]) -> None:
    on_ray([TABLE if name == "q_table" else case(name, "vector") for name in algorithms])


def large(_: list[str]) -> None:
    on_ray(
        [
            case("impala", "vector", f"actors.count={10 * cpu_count()}"),
            case("impala", "vector", "actors.envs=640"),
            case("ppo", "image", "actors.envs=160", "algorithm.batch_steps=10240"),
            case("apex", "vector", "replay.capacity=1e7"),
        ]
    )


def commands(_: list[str]) -> None:
    """A run of ten times the usual length has ten times the lines in its logs."""
    for label, words, episodes in [
        ("cartpole, 0.5 million steps", ["cartpole-impala", "stop.steps=5e5"], 20),
        ("cartpole, 5 million steps", ["cartpole-impala", "stop.steps=5e6"], 200),
        ("qbert", ["pong-impala", "env.id=ALE/Qbert-v5", "actors.envs=8", "stop.steps=5e3"], 20),
    ]:
        with train(*words, "stop.return=null", "cluster.address=serial") as run:
            folder, steps, took = run.folder, run.metrics[-1]["env_steps"], []
            for command in (
                ["eval", folder, "--episodes", str(episodes), "--max-length", "500"],
                ["export", folder, folder / "policy.onnx"],
                ["plot", folder, "--output", folder / "curve.png"],
                ["record", folder, folder / "data", "--episodes", "5", "--max-length", "500"],
                ["status", folder],
                ["doctor", folder / "config.yaml"],
                ["resume", folder, f"stop.steps={steps + 1}"],
            ):
                started = time.perf_counter()
                subprocess.run([TROUPE, *command], check=True, capture_output=True)
                took.append(f"{command[0]} {time.perf_counter() - started:.1f} s")
        print(f"{label}: {', '.join(took)}", flush=True)


PARTS = {part.__name__: part for part in (serial, ray, large, others, commands)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--algorithms", nargs="+", choices=GENERAL, default=GENERAL)
arguments = parser.parse_args()
os.chdir(Path(__file__).parent)  # So that the command finds plain_envs, as it would a user's.
logging.disable(logging.INFO)
for part in arguments.parts:
    PARTS[part](list(arguments.algorithms))
