import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import action_outputs, make_policy, outputs_and_values, step
from hypothesis import given
from hypothesis import strategies as st

from actors.networks.normalization import Moments, ObservationNormalizer
from actors.policies.exploration import Explorer
from actors.spaces.actions import ActionCodec
from actors.spaces.descriptions import describe_actions, describe_observations
from actors.spaces.observations import ObservationCodec
from learner.training.optimizer import Optimizer, orthogonalize
from troupe import RunError

FRAMES = spaces.Box(0, 255, (4, 84, 84), np.uint8)


@pytest.mark.parametrize(
    ("network", "weights"),
    [("mnih2013", 676_144), ("nature", 1_684_128), ("impala_resnet", 1_089_232)],
)
def test_published_networks_have_their_published_size(network, weights):
    assert sum(w.numel() for w in make_policy(network, FRAMES).torso.parameters()) == weights


@pytest.mark.parametrize("head", ["actor_critic", "q"])
@pytest.mark.parametrize("network", ["mlp", "small_cnn", "mnih2013", "nature", "impala_resnet"])
def test_exported_arrays_carry_the_whole_policy(network, head):
    learner, actor = (make_policy(network, FRAMES, head=head, seed=seed) for seed in (0, 1))
    frames = np.random.default_rng(0).integers(0, 256, (5, 4, 84, 84), np.uint8)
    learner.normalizer.update(Moments.of(frames))
    inputs = torch.from_numpy(frames)
    assert not torch.equal(action_outputs(actor, inputs), action_outputs(learner, inputs))
    actor.load(learner.export())
    torch.testing.assert_close(actor(inputs)[0], learner(inputs)[0], rtol=0, atol=0)
    torch.testing.assert_close(action_outputs(actor, inputs), learner(inputs)[0]["action"])


@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-1, 1, (3,))])
def test_log_probs_entropy_and_samples_match_torch_distributions(actions):
    policy, outputs = make_policy(actions=actions), torch.tensor([[0.5, -1.0, 1.0]] * 20_000)
    if policy.actions.is_discrete:
        oracle = torch.distributions.Categorical(logits=outputs)
    else:
        normal = torch.distributions.Normal(outputs, policy.log_std.exp())
        oracle = torch.distributions.Independent(normal, 1)
    sampled = torch.from_numpy(policy.sample(outputs.numpy(), np.random.default_rng(0)))
    log_probs, entropy = policy.log_probs_and_entropy(outputs, sampled)
    torch.testing.assert_close((log_probs, entropy), (oracle.log_prob(sampled), oracle.entropy()))
    assert -log_probs.mean().item() == pytest.approx(entropy[0].item(), abs=0.03)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 99))
def test_the_normaliser_matches_statistics_of_all_its_data(sizes, seed):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(500, [1, 30, 0], (size, 3)).astype(np.float32) for size in [2, *sizes]]
    normalizer = ObservationNormalizer((3,), 1, True)
    for part in parts:
        normalizer.update(Moments.of(part))
    data = np.concatenate(parts)
    expected = (data - data.mean(0, float)) / [*data.std(0, float)[:2], 1]
    np.testing.assert_allclose(normalizer(torch.from_numpy(data)), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Discrete(3, start=4), [4, 5, 6]),
        (
            spaces.MultiBinary([2, 2]),
            np.reshape(list(itertools.product([0, 1], repeat=4)), (16, 2, 2)),
        ),
        (
            spaces.Tuple([spaces.MultiDiscrete([2, 3])]),
            [([a, b],) for a in (0, 1) for b in (0, 1, 2)],
        ),
    ],
)
def test_distinct_observations_have_distinct_encodings(space, values):
    encoded = ObservationCodec(describe_observations(space)).encode_each(values)
    assert len(np.unique(encoded, axis=0)) == len(values)


@given(st.floats(-1e6, 1e6, width=32), st.sampled_from([np.float32, np.float64]))
def test_box_actions_stay_in_bounds_of_every_kind(output, dtype):
    low, high = dtype([[10, -np.inf], [0.1, -np.inf]]), dtype([[14, np.inf], [np.inf, -7]])
    space = spaces.Box(low, high, dtype=dtype)
    (action,) = ActionCodec(describe_actions(space)).decode(np.full((1, 4), output, np.float32))
    assert space.contains(action)
    assert action[0, 1] == output


def test_adam_with_clipping_matches_torch():
    ours, theirs = (
        make_policy("small_cnn", spaces.Box(0, 255, (2, 20, 20), np.uint8)) for _ in "ab"
    )
    optimizer, oracle = (
        Optimizer(ours, 0.9, 0.5),
        torch.optim.Adam(theirs.parameters(), 1e-3),
    )
    frames = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (4, 2, 20, 20), np.uint8))
    for _ in range(4):
        for policy in (ours, theirs):
            outputs, values = outputs_and_values(policy, frames)
            ((outputs - 1).square().sum() + (values - 3).square().sum()).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        assert step(optimizer, 1e-3).item() == pytest.approx(norm.item(), rel=1e-3)
        oracle.step()
        oracle.zero_grad()
    torch.testing.assert_close(ours.flat, theirs.flat, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_keeps_singular_vectors_and_evens_out_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < core.diag().min() < core.diag().max() < 1.25


def test_muon_evens_out_each_block_of_a_large_matrix():
    result = orthogonalize(torch.randn(400, 200, generator=torch.Generator().manual_seed(0)))
    values = torch.cat([torch.linalg.svdvals(block) for block in result.chunk(2, dim=1)])
    assert 0.65 < values.min() < values.max() < 1.25


def test_muon_adds_a_step_to_hidden_layers_only():
    plain, boosted = make_policy(), make_policy()
    for policy, muon_lr in ((plain, 0.0), (boosted, 0.01)):
        optimizer = Optimizer(policy, 0.9, 0.5)
        optimizer.gradient.normal_(generator=torch.Generator().manual_seed(0))
        step(optimizer, 1e-3, muon_lr)
    weights = boosted.state_dict()
    moved = {name for name, w in plain.named_parameters() if not torch.equal(w, weights[name])}
    assert moved == {f"{torso}.{i}.weight" for torso in ("torso", "value_torso") for i in (0, 2)}


def test_a_gradient_that_is_not_finite_is_never_applied():
    policy = make_policy()
    optimizer, before = Optimizer(policy, 0.9, 0.5), policy.flat.clone()
    optimizer.gradient[3] = torch.nan
    with pytest.raises(RunError, match="no longer finite"):
        step(optimizer, 1e-3, muon_lr=1e-3)
    assert torch.equal(policy.flat, before)


def test_epsilon_is_shared_evenly_among_all_actions():
    q_values = np.tile([2.0, 1.0], (20_000, 1))
    chosen = Explorer(20_000, np.random.default_rng(0)).choose(q_values, 0.2, detour_rate=0)
    assert chosen.mean() == pytest.approx(0.1, abs=0.01)


def test_detours_hold_an_action_and_begin_only_in_states_of_low_value():
    explorer, q_values = Explorer(2, np.random.default_rng(0)), np.array([[-1, -2.0], [5, 4]])
    explorer.calibrate(np.arange(-1, 9), 0.2)
    bleak, hopeful = np.transpose([explorer.choose(q_values, 0, 0.02) for _ in range(9000)])
    assert not hopeful.any()
    assert bleak.sum() / (np.diff(bleak) == 1).sum() == pytest.approx(4.5, abs=0.8)
