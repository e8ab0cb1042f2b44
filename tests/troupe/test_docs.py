"""The manual's examples run, and it names every setting."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CHECKOUT
from servers import replay_servers

import troupe
from cluster.config.schema import Experiment
from cluster.config.validation import setting_keys
from cluster.run.resolution import resolve
from learner.algorithms import ALGORITHMS
from troupe import experiments, yaml_reader

DOCS = CHECKOUT / "docs"


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def example(page, language):
    return examples(page, language)[0]


@pytest.mark.parametrize("which", [0, 1], ids=["network", "algorithm"])
def test_the_examples_of_users_own_parts_learn(which):
    code = examples("your-own.md", "python")[which]
    Path(code.split()[1]).write_text(code)
    _, _, *words = examples("your-own.md", "sh")[which].split()
    recipe, overrides = experiments.parse_words(words)
    quick = {"cluster.address": "serial", "stop": {"return": 100, "steps": 3e5}}
    run = troupe.train(recipe, overrides | quick)
    assert run.stopped_by == "stop.return"
    assert troupe.resume(run.path).metrics["updates"] == run.metrics["updates"]
    assert troupe.evaluate(run.path, 5).mean > 50


def test_the_wrapper_and_onnx_examples_run():
    quick = {"cluster.address": "serial", "stop.steps": 1}
    wrapped = troupe.train(yaml_reader.read(example("your-own.md", "yaml"), "example"), quick)
    assert troupe.make_env(wrapped.path).observation_space.shape == (2, 5)
    troupe.export(run := troupe.train("cartpole", quick).path, "policy.onnx")
    exec(example("policies.md", "python"), names := {})
    assert (names["obs"][1] > 0) == names["actions"][0]  # The cart moves as it was pushed.
    seen, policy = (
        np.random.default_rng(0).normal(size=(20, 4)).astype("f"),
        troupe.load_policy(run),
    )
    (actions,) = names["session"].run(["action"], {"obs": seen})
    assert actions.tolist() == [policy.act(each) for each in seen]


def test_the_python_example_runs():
    names = {}
    serial = '{"seed": 1, "cluster.address": "serial", "stop.steps": 5000}'
    exec(example("running.md", "python").replace('{"seed": 1}', serial), names)
    assert (names["run"].stopped_by, names["run"].metrics["env_steps"] >= 5000) == (
        "stop.steps",
        True,
    )
    again = troupe.make_env(names["run"].path)
    action = names["policy"].act(again.reset(seed=0)[0])
    assert names["obs"].tolist() == again.step(action)[0].tolist()


def test_the_replay_example_runs():
    names = {}
    with replay_servers() as (address,):
        exec(example("replay.md", "python").replace("127.0.0.1:50051", address), names)
    assert names["batch"].data["obs"].shape == (32, 4)


def test_the_value_iteration_and_addon_examples_work():
    exec(example("algorithms.md", "python"), names := {})
    assert names["always_down"].start_value < names["best"].start_value
    assert resolve(
        yaml_reader.read(example("addons.md", "yaml"), "example")
    ).setup.settings.curiosity


def test_the_yaml_example_resolves():
    experiment = resolve(yaml_reader.read(example("experiments.md", "yaml"), "example")).experiment
    assert experiment.algorithm.lr == 0.0005


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    models = [Experiment, *(algorithm.settings for algorithm in ALGORITHMS.values())]
    keys = {key.split(".")[-1] for model in models for key in setting_keys(model, "")}
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", manual)] == []


def test_the_router_example_learns_digits():
    torch.manual_seed(0)
    exec(example("structure.md", "python"), names := {})
    assert names["accuracy"] > 0.85
    assert len(names["model"].choices.unique()) > 2


@pytest.mark.xdist_group("games")
def test_the_example_of_a_users_game_is_sound_and_is_learned():
    Path("pig.py").write_text(example("games.md", "python"))
    quick = {
        "cluster.address": "serial",
        "actors.envs": 32,
        "algorithm.lr": 0.01,
        "eval.episodes": 0,
    }
    run = troupe.train(
        {"env.id": "pig:Pig", "algorithm.name": "td_lambda", "stop.steps": 8000}, quick
    )
    # After two sixes it has its twelve points, and holds.
    assert troupe.load_player(run.path).move([0, 5, 0, 5]) == 1


def test_the_examples_of_several_agents_resolve():
    team, league = (resolve(yaml_reader.read(e, "example")) for e in examples("agents.md", "yaml"))
    assert [name for name, _ in team.setup.spec.options["members"]] == ["hunters", "prey"]
    assert (league.setup.league.exploiters, league.experiment.eval.mode) == (1, "sampled")
