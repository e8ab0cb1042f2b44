"""The user's own env, wrappers and network, and what is said when they break the rules."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from custom_parts import make_cue
from helpers import actor_and_learner, lines, tiny, train
from tiny_envs import Cue, Steady

import troupe


def test_a_lambda_is_an_env_and_is_given_again_where_needed():
    def factory():
        return gym.wrappers.TimeLimit(Cue(length=-1), 3)

    run = troupe.train(tiny("ppo", "Steady", 200), env=lambda: factory())
    for again in (troupe.evaluate, troupe.resume, troupe.make_env):
        with pytest.raises(troupe.InputError, match="Pass it again"):
            again(run.path)
    assert troupe.resume(run.path, {"stop.steps": 400}, env=factory).metrics["env_steps"] >= 400
    assert troupe.evaluate(run.path, 2, env=factory).max_length == 3
    assert troupe.load_policy(run.path).act([500.0]) in (0, 1)
    with pytest.raises(troupe.InputError, match="not those that the run was trained on"):
        troupe.evaluate(run.path, env=Steady)


@pytest.mark.parametrize(
    "given", [make_cue, "custom_parts:make_cue", "tiny_envs:Cue", "custom_parts:Pendulum"]
)
def test_a_factory_in_a_module_is_found_again_by_its_name(given):
    run = train("run", tiny("a3c", "Cue", 1, space="dict") | {"env.id": given})
    assert set(troupe.make_env(run.path).reset()[0]) == {"a", "b"}


def test_wrappers_apply_in_order_in_training_and_after():
    wrappers = [
        {"name": "ClipReward", "kwargs": {"max_reward": 2}},
        "gymnasium.wrappers:FlattenObservation",
        {"name": "TimeLimit", "kwargs": {"max_episode_steps": 3}},
    ]
    run = train("run", tiny("ppo", "Steady", 100, reward=5, length=9), {"env.wrappers": wrappers})
    assert run.metrics["return_mean"] == troupe.evaluate(run.path, 1).mean == 6
    again = troupe.train(run.path / "config.yaml", {"out": "again"})
    assert lines(again.path, "episodes") == lines(run.path, "episodes")


def test_atari_takes_wrappers_too():
    limit = {"name": "TimeLimit", "kwargs": {"max_episode_steps": 5}}
    env = {"id": "ALE/Pong-v5", "wrappers": [limit], "info_keys": ["lives"]}
    run = train("run", tiny("impala", "Steady", 20), {"env": env | {"atari": {"frame_size": 20}}})
    assert lines(run.path, "episodes")[0].items() >= {"length": 5, "info": {"lives": 0}}.items()


@pytest.mark.parametrize("algorithm", ["impala", "es", "dqn"])
def test_each_env_has_its_own_index_reports_its_info_and_is_closed(algorithm, tmp_path):
    env = {"index_kwarg": "port", "info_keys": ["won?", "absent"]}
    settings = tiny(algorithm, "Simulator", 400, folder=str(tmp_path))
    run = train("run", settings, {"env": env, "actors.count": 3})
    assert sorted(path.name for path in tmp_path.glob("[0-9]*")) == sorted(
        f"{port}.closed" for port in range(12)
    )
    assert (run.metrics["info/won?"], run.metrics["actor_restarts"]) == (1, 0)
    assert lines("run", "episodes")[0]["info"] == {"won?": 1}
    assert troupe.evaluate("run", 2).info == {"won?": 1}
    assert Path("13.closed").exists()


def test_envs_are_closed_when_a_later_one_cannot_be_built(tmp_path):
    Path("2.open").touch()
    with pytest.raises(troupe.RunError, match="FileExistsError"):
        train("run", tiny("ppo", "Simulator", folder=str(tmp_path)), {"env.index_kwarg": "port"})
    assert [path.name for path in tmp_path.glob("*.open")] == ["2.open"]


@pytest.mark.parametrize("algorithm", ["ppo", "es"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("old reset", r"old Gym API: reset returned array.*\(observation, info\)"),
        ("old step", "old Gym API: step returned four values. Port it"),
        ("choice", r"observation\['room'\] holds 7, outside Discrete\(3\). Correct"),
        ("shape", r"observation has shape \(3,\), but its space is Box"),
        ("reward", r"reward is \[1, 2\]. Make it one number"),
        ("mask", "action_mask is None.*env.action_mask=false"),
    ],
)
def test_an_env_that_breaks_the_rules_is_named_with_the_value_and_the_fix(
    algorithm, fault, message
):
    with pytest.raises(troupe.InputError, match=f"^tiny_envs:Unruly-v0.*{message}"):
        train("run", tiny(algorithm, "Unruly", fault=fault))


def test_a_value_past_its_bounds_is_named_but_trains(caplog):
    assert train("run", tiny("ppo", "Unruly", 100, fault="bounds")).stopped_by == "stop.steps"
    assert "Unruly-v0: the observation holds 1, outside Box(0.0, 0.5" in caplog.text


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"env.id": "custom_parts:Wide"}, "no gymnasium.Env. Port it"),
        ({"env.id": object}, "no gymnasium.Env. Port it"),
        ({"env.id": "os:system", "env.kwargs.command": "touch ran"}, "no function from your own"),
        ({"env.wrappers": ["os:system"]}, "os has no gymnasium.Wrapper called system"),
        ({"env.wrappers": ["TimeLimit"]}, "TimeLimit takes .* missing a required argument"),
        ({"env.id": "broken:Env-v0"}, "broken.py, line 1: ZeroDivisionError"),
        ({"network.name": "custom_parts:Nope"}, "custom_parts has no torch.nn.Module called Nope"),
        ({"network.name": "custom_parts:Normed"}, "batch normalisation"),
        ({"network.name": "custom_parts:TwoHeaded"}, "one tensor of features"),
        ({"network.name": "custom_parts:Wide", "network.kwargs.widht": 3}, "'widht'"),
        ({"network.name": "custom_parts:Wide"}, r"inputs of shape \[2, 2\].*custom_parts.py, line"),
        ({"network.name": "natur"}, "Did you mean nature"),
        ({"network.kwargs.width": 3}, "network.kwargs would be ignored"),
        ({"algorithm.name": "custom_parts:Wide"}, "has no Algorithm called Wide"),
        ({"actors.gpus": 64, "cluster.address": "local"}, "do not fit: this machine has"),
        ({"actors.cpus": 1.5}, "actors.cpus is 1.5"),
    ],
)
def test_a_part_that_cannot_be_used_is_refused_before_anything_starts(more, message):
    Path("broken.py").write_text("1 / 0")
    with pytest.raises(troupe.InputError, match=message):
        train("run", tiny("ppo", "Steady"), more)
    assert not {"run", "ran"} & {path.name for path in Path().iterdir()}


OWN_NETWORK = {"network.name": "custom_parts:Wide", "network.kwargs.width": 8}


@pytest.mark.parametrize("algorithm", ["a3c", "pqn", "dqn", "es"])
def test_an_own_network_learns(algorithm):
    more = {"algorithm.virtual_batch": 8} if algorithm == "es" else {}
    settings = tiny(algorithm, "Cue", 1500, space="image") | OWN_NETWORK | more | {"stop.return": 1}
    assert troupe.evaluate(train("run", settings).path, 30).mean == 1


def test_actor_and_learner_compute_the_same_with_an_own_network():
    actor, learner = actor_and_learner(tiny("ppo", "Cue", space="image") | OWN_NETWORK)
    actor.set_params(next(learner.orders([0]))[1].params)
    images = torch.from_numpy(
        np.random.default_rng(0).integers(256, size=(2, 3, 20, 24), dtype="u1")
    )
    torch.testing.assert_close(actor.policy(images)[0], learner.policy(images)[0])
