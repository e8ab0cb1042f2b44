"""Spaces of every ordinary kind, and action masks."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import (
    GRADIENT_ALGORITHMS,
    REPLAY_ALGORITHMS,
    action_outputs,
    make_policy,
    outputs_and_values,
    tiny,
    train,
)
from tiny_envs import Choices, Cue

import troupe
from actors.evaluation.trained_policy import TrainedPolicy
from actors.policies.exploration import Explorer
from actors.spaces.descriptions import describe_observations
from actors.spaces.observations import ObservationCodec
from cluster.run.resolution import resolve
from learner.returns import Outcomes, lambda_advantages
from troupe.experiments import override


@pytest.mark.parametrize("shape", [(30, 40), (30, 40, 1), (3, 30, 40), (30, 40, 3), (2, 30, 40, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_an_image_reaches_the_network_upright_beside_other_parts(shape, dtype):
    image = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    space = spaces.Dict({"a": spaces.Box(0, 255, shape, dtype), "z": spaces.Box(-9, 9, (3,))})
    codec = ObservationCodec(describe_observations(space), min_side=18, mask_size=2)
    encoded = codec.encode_each([{"a": image, "z": [1.5, -2, 3]}], np.array([[0, 1]]))
    (inputs,), (mask,) = codec.split_arrays(encoded)
    assert mask.tolist() == [0, 1]
    if len(shape) == 2 and dtype != np.uint8:
        assert inputs.tolist() == [*image.ravel(), 1.5, -2, 3]
        return
    planes = np.moveaxis(image, -1, -3) if shape[-1] < 4 else image
    assert inputs.tolist() == [1.5, -2, 3, *planes.ravel()]
    assert codec.images[0].shape == (image.size // 1200, 30, 40)
    assert encoded.nbytes == (image.size + 14 if dtype == np.uint8 else 4 * (image.size + 5))


@pytest.mark.parametrize(
    ("shape", "network"),
    [
        ((7, 7, 3), "mlp"),
        ((18, 900), "small_cnn"),
        ((3, 64, 64), "nature"),
        ((720, 1280, 3), "nature"),
    ],
)
def test_an_image_of_any_size_gets_a_network_of_a_sensible_size(shape, network):
    def factory():
        env = Cue()
        env.observation_space, env.show = (
            spaces.Box(0, 255, shape, np.uint8),
            lambda _: np.zeros(shape),
        )
        return env

    spec = resolve(override({}, tiny("ppo", "Cue")), factory).setup.spec
    assert spec.network == network
    assert (
        len(make_policy(network, factory().observation_space, max_pixels=spec.max_pixels).flat)
        < 6e6
    )


@pytest.mark.parametrize("space", ["multi", "binary"])
@pytest.mark.parametrize("algorithm", ["a3c", "ppo", "pqn", "apex", "es"])
def test_actions_with_several_axes_are_learned(algorithm, space):
    more = {"stop.steps": 4000, "stop.return": 1}
    policy = troupe.load_policy(train("run", tiny(algorithm, "Choices", space=space), more).path)
    action_space, best = Choices.SPACES[space]
    assert policy.act(np.ones(2)).tolist() == best
    assert action_space.contains(policy.act(np.ones(2), greedy=False))


def test_a_single_env_serves_a_dict_with_images():
    run = train("run", tiny("ppo", "Cue", 100, space="nested"), {"actors.envs": 1})
    assert (run.metrics["actor_restarts"], run.metrics["updates"] > 0) == (0, True)


def test_the_axes_of_an_action_are_independent_categoricals():
    policy = make_policy(actions=spaces.MultiDiscrete([2, 3]))
    outputs = torch.tensor([[0.5, -1.0, 1.0, 0.0, 2.0]] * 20_000)
    oracles = [torch.distributions.Categorical(logits=part) for part in outputs.split([2, 3], 1)]
    sampled = torch.from_numpy(policy.sample(outputs.numpy(), np.random.default_rng(0)))
    log_probs, entropy = policy.log_probs_and_entropy(outputs, sampled)
    expected = sum(oracle.log_prob(sampled[:, axis]) for axis, oracle in enumerate(oracles))
    torch.testing.assert_close((log_probs, entropy), (expected, sum(o.entropy() for o in oracles)))
    assert -log_probs.mean().item() == pytest.approx(entropy[0].item(), abs=0.03)


def test_a_masked_action_is_neither_explored_nor_bootstrapped_from():
    policy = make_policy(head="q", masked=True, dueling=False)
    policy.flat.zero_()
    policy.action_head.bias.data.copy_(torch.tensor([9.0, 2, 1]))
    encoded = policy.observations.encode(
        np.zeros((20_000, 3)), 20_000, np.tile([0, 1, 1], (20_000, 1))
    )
    q_values, values = (
        each.detach() for each in outputs_and_values(policy, torch.from_numpy(encoded))
    )
    explorer = Explorer(20_000, np.random.default_rng(0))
    shares = np.bincount(explorer.choose(q_values.numpy(), 0.2, 0)) / 20_000
    assert (shares[0], *shares[1:]) == (
        0,
        pytest.approx(0.9, abs=0.01),
        pytest.approx(0.1, abs=0.01),
    )
    flags = torch.tensor([[[False]], [[False]], [[True]]])
    advantage = lambda_advantages(Outcomes(torch.zeros(1, 1), *flags), values[:2, None], 0.5, 1)
    assert advantage + values[0] == 1

    explorer.calibrate(np.array([99]), 1)
    explorer.choose(np.zeros((20_000, 3)), 0, detour_rate=1)  # Many now hold the first action.
    assert explorer.choose(q_values.numpy(), 0, detour_rate=1).min() == 1
    loaded = TrainedPolicy(policy)
    assert loaded.q_values(np.zeros(3), [0, 1, 1]).tolist() == [-np.inf, 2, 1]
    assert (loaded.value(np.zeros(3), [0, 1, 1]), loaded.act(np.zeros(3), [0, 0, 1])) == (2, 2)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [(name, {"place": "info"}) for name in [*GRADIENT_ALGORITHMS, *REPLAY_ALGORITHMS, "es"]]
    + [(name, {"place": "observation", "axes": 2}) for name in ("ppo", "apex", "hill_climb")],
)
def test_no_forbidden_action_is_ever_sent_and_the_best_allowed_one_is_found(algorithm, env):
    stacked = {"env.frame_stack": 2} if "axes" in env else {}
    gamma = {} if algorithm in ("es", "hill_climb") else {"algorithm.gamma": 0.5}
    if algorithm in REPLAY_ALGORITHMS:  # At a constant rate, close Q values keep changing places.
        gamma |= {"algorithm.lr_decay_steps": 4000, "algorithm.samples_per_insert": 4}
    run = train("run", tiny(algorithm, "Masked", 4000, **env) | stacked | gamma)
    assert run.metrics["actor_restarts"] == 0
    assert troupe.evaluate(run.path, 100).mean == pytest.approx(7.5, abs=0.35)
    policy, single = troupe.load_policy(run.path), troupe.make_env(run.path)
    for seed in range(10):
        observation, info = single.reset(seed=seed)
        assert single.step(policy.act(observation, info.get("action_mask")))[1] >= 1


def test_a_reference_batch_and_images_keep_to_the_mask_too():
    settings = tiny("es", "Masked", 150) | {"algorithm.virtual_batch": 8}
    assert train("run", settings).metrics["actor_restarts"] == 0
    policy = make_policy("small_cnn", Cue.SPACES["image"][0], masked=True)
    encoded = policy.observations.encode(Cue.SPACES["image"][1](1), 1, np.array([[1, 0, 1]]))
    assert action_outputs(policy, torch.from_numpy(encoded)).softmax(1)[0, 1] == 0
    assert policy.measure(encoded).mean[:, 0, 0].tolist() == [200, 0, 50]
