"""Curiosity, auxiliary tasks and transfer, with curves of the same runs without."""

import argparse
import os
import tempfile
from pathlib import Path

import troupe

SERIAL = {"cluster.address": "serial", "learner.threads": 1}
CATCH = SERIAL | {"env.id": "plain_envs:Catch", "algorithm.name": "pqn"}
CATCH |= {"stop": {"return": 0.9, "steps": 1.5e5}}
TASKS = {"pixel_control": 1, "reward_prediction": 0.1, "value_replay": 1}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("studies", nargs="*", default=["curiosity", "auxiliary", "transfer"])
parser.add_argument("--pictures", type=Path, default=Path(), help="the folder for the curves")
arguments = parser.parse_args()
pictures = arguments.pictures.absolute()
os.chdir(Path(__file__).parent)


def compare(study, experiment, key, values, overrides=None):
    out = {"seed": 1, "out": Path(scratch, study)} | (overrides or {})
    result = troupe.sweep(experiment, out, grid={key: values})
    for point in result.points:
        ends = (
            "{return_mean:.2f} at {env_steps:,} steps in {seconds:.0f} s".format(**run.metrics)
            for run in point.runs
        )
        print(f"{point.values}: {'; '.join(ends)}", flush=True)
    troupe.plot([result.path], pictures / f"{study}.png")


with tempfile.TemporaryDirectory() as scratch:
    if "curiosity" in arguments.studies:
        compare("curiosity", "frozenlake-ppo", "algorithm.curiosity", [None, {}], SERIAL)
    if "auxiliary" in arguments.studies:
        compare("auxiliary", CATCH, "algorithm.auxiliary", [None, TASKS])
    if "transfer" in arguments.studies:
        source = str(troupe.train(CATCH | {"out": Path(scratch, "source")}).path)
        ways = [None, {"run": source}, {"run": source, "freeze_torso": True}]
        compare(
            "transfer", CATCH | {"env.kwargs.moves": [1, -1, 0, 2, -2]}, "algorithm.transfer", ways
        )
