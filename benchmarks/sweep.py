"""Every algorithm and interface, on envs that nothing was tuned on, each as a share of its limit.

`serial` goes through Python on one core: every algorithm, kind of observation and size of network.
`ray` goes through the command, on all cores. `large` has ten times the usual of one thing.
`commands` times what is done with a run afterwards.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

from harness import TROUPE, Result, train
from limits import costs_of, limit, setup_of
from live import steady_rate

import troupe
from learner.algorithms import ALGORITHMS
from replay_server.limits import cpu_count
from troupe.experiments import parse_overrides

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
BRIEF = dict.fromkeys(("apex", "dqn"), ("replay.min_size=300",))
BRIEF |= dict.fromkeys(("es", "hill_climb"), ("algorithm.population=32",))
TABLE = ["algorithm.name=q_table", "env.id=FrozenLake8x8-v1"]


def case(algorithm: str, observations: str, *more: str) -> list[str]:
    return [f"algorithm.name={algorithm}", *ENVS[observations], *BRIEF.get(algorithm, ()), *more]


def ceiling(words: list[str], cores: int) -> float:
    setup = setup_of(*words)
    return limit(setup, costs_of(setup, seconds=0.1), cores)


def report(words: list[str], rate: float, most: float) -> None:
    label = " ".join(word.partition(".")[2] for word in words)
    print(f"{rate / most:4.0%} of {most:9,.0f}: {rate:9,.0f}  {label}", flush=True)


@patch("cluster.metrics.reporter._INTERVAL_S", 0.05)
def serial(algorithms: list[str]) -> None:
    cases = [TABLE] * ("q_table" in algorithms)
    for name, (kind, networks) in product(algorithms, SMALL_AND_LARGE.items()):
        if name != "q_table":
            cases += [case(name, kind, network) for network in networks]
        if name in ("a3c", "impala", "ppo", "pqn"):
            cases.append(case(name, kind, networks[0], "network.lstm=true"))
    for words in cases:
        most = ceiling(words, cores=1)
        settings = parse_overrides([*words, "cluster.address=serial"])
        settings |= {"learner.threads": 1, "stop.seconds": 2.0 if most > 4000 else 4.0}
        with tempfile.TemporaryDirectory() as scratch:
            result = Result(troupe.train(settings | {"out": f"{scratch}/run"}).path)
            while len({line["trained_steps"] for line in result.read_metrics()}) < 4:
                settings["stop.seconds"] *= 3
                result = Result(troupe.train(settings | {"out": f"{result.folder}+"}).path)
        report(words, result.rate("trained_steps", warm_up_s=0), most)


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
                ["resume", folder, f"stop.steps={steps + 1}"],
            ):
                started = time.perf_counter()
                subprocess.run([TROUPE, *command], check=True, capture_output=True)
                took.append(f"{command[0]} {time.perf_counter() - started:.1f} s")
        print(f"{label}: {', '.join(took)}", flush=True)


PARTS = {part.__name__: part for part in (serial, ray, large, commands)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
arguments = parser.parse_args()
os.chdir(Path(__file__).parent)  # So that the command finds plain_envs, as it would a user's.
logging.disable(logging.INFO)
for part in arguments.parts:
    PARTS[part](list(arguments.algorithms))
