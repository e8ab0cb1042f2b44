"""Playing many members at once, on each kind of vector env."""

from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import GRADIENT_ALGORITHMS, action_outputs, make_policy, train
from tiny_envs import Cue

import troupe
from actors.envs.plain import PlainEnvs
from actors.envs.source import find_env
from actors.envs.vec_env import make_vec_env
from actors.policies.numpy_forward import numpy_forward
from actors.policies.population import PopulationAgent, normalize_virtually
from actors.rollouts.episodes import play
from actors.settings import EnvSettings

IMAGES = spaces.Box(0, 255, (3, 40, 36), np.uint8)
NETWORKS = ["mlp", "small_cnn", "nature", "impala_resnet"]


def spaces_of(source):
    with source.single() as env:
        return env.observation_space, env.action_space


def images(count):
    return np.random.default_rng(0).integers(0, 256, (count, *IMAGES.shape), np.uint8)


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_the_batched_pass_equals_one_pass_per_member(network):
    policy, inputs = make_policy(network, IMAGES, head="direct"), torch.from_numpy(images(3))
    noise = torch.randn(3, len(policy.flat), generator=torch.Generator().manual_seed(0))
    weights = policy.flat + 0.02 * noise
    outputs = torch.from_numpy(numpy_forward(policy, weights)(inputs.numpy()))
    for member, observation, output in zip(weights, inputs, outputs, strict=True):
        policy.flat.copy_(member)
        torch.testing.assert_close(
            action_outputs(policy, observation[None])[0], output, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("network", "space"), [("small_cnn", "nested"), ("custom_parts:Wide", "image"), ("mlp", "far")]
)
@torch.no_grad()
def test_the_batched_pass_serves_dicts_own_networks_and_layer_norm(network, space):
    policy = make_policy(network, Cue.SPACES[space][0], head="q", dueling=False)
    encoded = policy.observations.encode_each([Cue.SPACES[space][1](bit) for bit in (0, 1)])
    weights = policy.flat + 0.05 * torch.randn(2, len(policy.flat), generator=torch.manual_seed(0))
    outputs = numpy_forward(policy, weights)(policy.observations.split_arrays(encoded)[0])
    for i in (0, 1):
        policy.flat.copy_(weights[i])
        expected = action_outputs(policy, torch.from_numpy(encoded))[i].numpy()
        assert outputs[i] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("network", NETWORKS[:3])
@torch.no_grad()
def test_virtual_batch_normalisation_equals_batch_norm_on_the_reference(network):
    policy, reference = make_policy(network, IMAGES, head="direct"), images(16)
    policy.flat += 0.02 * torch.randn(len(policy.flat), generator=torch.Generator().manual_seed(0))
    x = policy.normalizer(torch.from_numpy(reference))
    for layer in policy.torso:
        x = layer(x)
        if hasattr(layer, "bias"):
            x = torch.nn.functional.batch_norm(x, None, None, None, layer.bias, True, eps=1e-3)
    expected = policy.action_head(x)
    normalize_virtually(policy, reference)
    torch.testing.assert_close(
        action_outputs(policy, torch.from_numpy(reference)), expected, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("env_id", "backend"),
    [("CartPole-v1", "gymnasium"), ("troupe/Shock-v0", "gymnasium"), ("Hopper-v5", "envpool")],
)
def test_refilling_envs_plays_each_member_as_it_would_play_alone(env_id, backend):
    source = find_env(EnvSettings(id=env_id, backend=backend))
    policy = make_policy("mlp", *spaces_of(source), head="direct")
    weights = np.random.default_rng(0).standard_normal((11, len(policy.flat)), np.float32)

    def played(envs):
        scratch = torch.zeros(envs.num_envs, len(policy.flat))
        population = PopulationAgent(policy, scratch, lambda i, out: np.copyto(out, weights[i]))
        with closing(envs):
            return play(envs, population, np.arange(11), 60, lambda *_: None), population.moments

    together, moments = played(
        make_vec_env(source, policy.codecs, 5, subsets=True, exact_seeds=True)
    )
    alone, _ = played(PlainEnvs(source, policy.codecs, 1))
    assert together.lengths.tolist() == alone.lengths.tolist()
    assert together.scores == pytest.approx(alone.scores, abs=0.05)
    assert moments.variance.max() > 0


def test_envpool_refills_single_envs_without_disturbing_the_others():
    source = find_env(EnvSettings(id="CartPole-v1", backend="envpool"))
    policy = make_policy("mlp", *spaces_of(source), head="direct")

    class Balancer:
        """Balances in even episodes, and falls over at once in odd ones."""

        episodes = np.zeros(4, int)

        def begin(self, ids, episodes):
            self.episodes[ids] = episodes

        def act(self, ids, observations):
            return (observations @ [0.1, 0.3, 3, 1] > 0) * (self.episodes[ids] % 2 == 0) * 1, {}

    envs = make_vec_env(source, policy.codecs, 4, subsets=True)
    scores, lengths, *_ = play(envs, Balancer(), np.arange(13), 999, lambda *_: None)
    assert scores.tolist() == lengths.tolist()
    assert (lengths[::2] == 500).all()
    assert (lengths[1::2] < 13).all()


@pytest.mark.parametrize("algorithm", [*GRADIENT_ALGORITHMS, "es", "hill_climb"])
def test_every_algorithm_runs_on_envpool(algorithm):
    settings = {"env.id": "CartPole-v1", "env.backend": "envpool", "algorithm.name": algorithm}
    run = train(
        "run", settings, {"cluster.address": "serial", "stop": {"return": 60, "steps": 1e6}}
    )
    assert run.stopped_by == "stop.return"
    assert troupe.evaluate(run.path, 3) == troupe.evaluate(run.path, 3)
    env = troupe.make_env(run.path)
    assert np.array_equal(env.reset(seed=4)[0], env.reset(seed=4)[0])
    observation = env.reset()[0].copy()
    pushed = troupe.load_policy(run.path).act(observation)
    assert (env.step(pushed)[0][1] > observation[1]) == pushed  # The cart's velocity
