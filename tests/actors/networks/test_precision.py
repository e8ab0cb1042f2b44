import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import action_outputs, actor_and_learner, make_policy, outputs_and_values, tiny, train
from hypothesis import given
from hypothesis import strategies as st

import troupe
from actors.networks.precision import reusing_lowered_weights, torso_dtype
from actors.networks.torsos import Tanh
from actors.policies import registry
from actors.spaces.frames import with_channels_last
from cluster.pool.protocol import serve
from learner.protocol import Params
from learner.training.optimizer import orthogonalize

LOWERED = {"network.precision": "bfloat16"}


@pytest.mark.parametrize("feature", ["avx2", "avx512_bf16", "amx_bf16"])
def test_auto_lowers_only_our_convolutions_and_only_where_that_is_fast(feature, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    names, cpu = ("nature", "impala_resnet", "mlp", "mine:Net"), torch.device("cpu")
    lowered = [name for name in names if torso_dtype("auto", name, cpu) == torch.bfloat16]
    assert lowered == ([] if feature == "avx2" else ["nature", "impala_resnet"])
    assert torso_dtype("float32", "nature", cpu) == torch.float32


@pytest.mark.parametrize("head", ["actor_critic", "q"])
def test_bfloat16_is_near_float32_even_on_a_bright_and_quiet_image(head):
    exact = make_policy("small_cnn", spaces.Box(0, 255, (4, 20, 20), np.uint8), head=head)
    frames = np.random.default_rng(0).integers(200, 204, (32, 4, 20, 20), np.uint8)
    exact.normalizer.update(exact.measure(frames))
    lowered = registry.make_policy(exact.spec, precision="bfloat16")
    lowered.load(exact.export())
    results = []
    for policy in (exact, lowered):
        gradient = policy.gradient_buffer()
        outputs, values = outputs_and_values(policy, torch.from_numpy(frames))
        (outputs.square().sum() + values.square().sum()).backward()
        results.append((outputs, values, gradient))
    for (wanted, found), tolerance in zip(
        zip(*results, strict=True), (0.02, 0.02, 0.1), strict=True
    ):
        assert found.dtype == torch.float32
        assert 0 < (found - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("algorithm", ["a3c", "ppo"])
def test_an_actor_never_plays_with_stale_lowered_weights(algorithm):
    actor, learner = actor_and_learner(tiny(algorithm, "Cue", space="image") | LOWERED)
    arrays = learner.policy.export()
    serve(actor, Params(0, arrays), 0)
    actor.set_params(Params(1, arrays | {"flat": 3 * arrays["flat"]}))
    unroll = actor.unroll()
    learner.policy.flat.mul_(3)
    torch.testing.assert_close(
        torch.as_tensor(unroll.extras["action"][0]),
        action_outputs(learner.policy, torch.from_numpy(unroll.observations[0])),
    )


def test_a_pass_without_gradients_takes_none_from_the_next():
    _, learner = actor_and_learner(tiny("ppo", "Cue", space="image") | LOWERED)
    policy, frames = learner.policy, torch.full((2, 3, 20, 24), 9, dtype=torch.uint8)
    with reusing_lowered_weights():
        torch.no_grad()(policy)(frames)
        policy(frames)[0]["value"].sum().backward()
    assert all(weight.grad.any() for weight in policy.torso.parameters())


def test_floats_beside_an_image_keep_their_precision():
    _, learner = actor_and_learner(tiny("ppo", "Cue", space="nested") | LOWERED)
    policy, dtypes = learner.policy, []
    for branch in policy.torso[0]:
        branch.register_forward_hook(lambda *passed: dtypes.append(passed[-1].dtype))
    policy.from_inputs(torch.ones(1, *policy.observations.shape), None, None)
    assert dtypes == [torch.bfloat16, torch.bfloat16, torch.float32]


def test_a_run_learns_in_bfloat16_and_goes_on_in_float32():
    train("run", tiny("pqn", "Cue", 1500, space="image") | {"algorithm.lr": 1e-3}, LOWERED)
    assert troupe.evaluate("run", episodes=30).mean == 1
    run = troupe.resume("run", {"network.precision": "float32", "stop.steps": 1700})
    assert "precision: float32" in (run.path / "config.yaml").read_text()


def test_muon_in_bfloat16_is_stable_on_a_matrix_of_low_rank():
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(32, 3, generator=generator) @ torch.randn(3, 100, generator=generator)
    values = torch.linalg.svdvals(orthogonalize(matrix, torch.bfloat16).float())
    assert values[2] > 0.65
    assert values[0] < 1.25


@given(st.integers(1, 3), st.integers(3, 5), st.integers(1, 5), st.booleans())
def test_reordering_pixels_changes_only_their_place_in_memory(count, channels, side, has_gaps):
    shape = count, channels + has_gaps, side, 3
    images = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    reordered = with_channels_last(images[:, :channels])
    assert reordered.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(reordered, images[:, :channels])


def test_our_tanh_is_torchs():
    x = torch.linspace(-9, 9, 20_000, requires_grad=True)
    torch.testing.assert_close(
        *((y := f(x), torch.autograd.grad(y.sum(), x)) for f in (Tanh(), torch.tanh))
    )
