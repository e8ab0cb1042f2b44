"""The manual's examples run, and it names every setting."""

import re
from pathlib import Path

from servers import replay_servers

from cluster.resolution import resolve
from cluster.schema import Experiment
from cluster.validation import setting_keys
from learner.algorithms import ALGORITHMS
from troupe import yaml_reader

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)[1]


def test_the_python_example_runs():
    names = {}
    serial = '{"seed": 1, "cluster.address": "serial", "stop.steps": 5000}'
    exec(example("running.md", "python").replace('{"seed": 1}', serial), names)
    assert names["reward"] == 1


def test_the_replay_example_runs():
    names = {}
    with replay_servers() as (address,):
        exec(example("replay.md", "python").replace("127.0.0.1:50051", address), names)
    assert names["batch"].data["obs"].shape == (32, 4)


def test_the_yaml_example_resolves():
    experiment = resolve(yaml_reader.read(example("experiments.md", "yaml"), "example")).experiment
    assert experiment.algorithm.lr == 0.0005


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    models = [Experiment, *(algorithm.settings for algorithm in ALGORITHMS.values())]
    keys = {key.split(".")[-1] for model in models for key in setting_keys(model, "")}
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", manual)] == []
