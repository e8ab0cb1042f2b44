"""Activations, the initial standard deviation, and networks that take an observation's parts."""

import re
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import action_outputs, make_policy, tiny, train
from torch import nn

import troupe
from actors import plugins
from actors.policies.numpy_forward import numpy_forward
from cluster.run.resolution import resolve
from troupe.experiments import override

IMAGE = spaces.Box(0, 255, (18, 18, 3), np.uint8)
CAMERA = spaces.Dict(camera=IMAGE, joints=spaces.Box(-1, 1, (7,)))
KINDS = {"tanh": nn.Tanh, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU}
KINDS |= {"gelu": nn.GELU, "silu": nn.SiLU}
PENDULUM = {"env.id": "Pendulum-v1"}


@pytest.mark.parametrize("activation", KINDS)
@pytest.mark.parametrize("network", ["mlp", "small_cnn", "impala_resnet"])
def test_every_layer_has_the_activation_also_in_a_population(network, activation):
    policy = make_policy(network, CAMERA, activation=activation).requires_grad_(False)
    found = [each for each in policy.modules() if isinstance(each, tuple(KINDS.values()))]
    assert found and all(isinstance(each, KINDS[activation]) for each in found)
    CAMERA.seed(0)
    encoded = policy.observations.encode_each([CAMERA.sample(), CAMERA.sample()])
    inputs = policy.observations.split_arrays(encoded)[0]
    outputs = numpy_forward(policy, policy.flat.repeat(2, 1))(inputs)
    expected = action_outputs(policy, torch.from_numpy(encoded))
    np.testing.assert_allclose(outputs, expected, rtol=1e-3, atol=1e-5)


def test_a_run_keeps_its_activation_and_starts_at_its_standard_deviation():
    network = {"network.activation": "elu", "network.log_std_init": -2, "algorithm.lr": 1e-6}
    train("run", tiny("ppo", "Steady", 64) | PENDULUM, network)
    policy = troupe.load_policy("run")._policy
    assert policy.log_std.item() == pytest.approx(-2, abs=1e-3)
    assert isinstance(policy.torso[-1], nn.ELU)
    with pytest.raises(troupe.InputError, match=r"network\.activation cannot change"):
        troupe.resume("run", {"network.activation": "relu"})


@pytest.mark.parametrize(
    ("algorithm", "more"),
    [
        ("hill_climb", {"network.activation": "relu"}),
        ("ppo", {"network.activation": "relu", "network.name": "own_parts:Wide"}),
        ("ppo", {"network.log_std_init": 0}),
        ("es", {"network.log_std_init": 0} | PENDULUM),
    ],
)
def test_a_setting_without_effect_is_refused(algorithm, more):
    with pytest.raises(troupe.InputError, match=f"{next(iter(more))} would be ignored"):
        resolve(override({}, tiny(algorithm, "Steady") | more))


class Spy(nn.Module):
    takes_parts = True
    seen: ClassVar = {}

    def __init__(self, shapes):
        super().__init__()
        self.seen["shapes"] = shapes

    def forward(self, parts):
        self.seen["parts"] = parts
        return parts["z"][0]


def test_a_network_that_takes_parts_gets_each_under_its_key():
    space = spaces.Dict(a=IMAGE, z=spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2, 2))]))
    policy = make_policy(plugins.name_of(Spy), space, takes_parts=True)
    space.seed(0)
    obs = space.sample()
    policy(torch.from_numpy(policy.observations.encode(obs, 1)))
    assert Spy.seen["shapes"] == {"a": (3, 18, 18), "z": {0: (3,), 1: (2, 2)}}
    parts = Spy.seen["parts"]
    np.testing.assert_allclose(parts["a"][0], obs["a"].transpose(2, 0, 1) / 255, atol=1e-6)
    assert parts["z"][0].tolist() == [np.eye(3)[obs["z"][0]].tolist()]
    np.testing.assert_array_equal(parts["z"][1][0], obs["z"][1])
    with pytest.raises(troupe.InputError, match="no Dict or Tuple"):
        resolve(override({}, tiny("ppo", "Steady") | {"network.name": Spy}))


@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_the_manuals_network_for_dicts_trains(algorithm):
    manual = (Path(__file__).parents[2] / "docs/your-own.md").read_text()
    exec(re.search("# my_parts.py\n(.*?)```", manual, re.S)[1], names := {})

    def env():
        inner = gymnasium.make("CartPole-v1", max_episode_steps=4)
        return gymnasium.wrappers.TransformObservation(inner, lambda _: CAMERA.sample(), CAMERA)

    settings = tiny(algorithm, "Steady", 64) | {"network.name": names["CameraAndJoints"]}
    more = {"algorithm.virtual_batch": 4, "stop.steps": 300} if algorithm == "es" else {}
    run = troupe.train(settings, more, env=env)
    assert run.metrics["updates"] >= 1
    assert troupe.load_policy(run.path).act(CAMERA.sample()) in (0, 1)
