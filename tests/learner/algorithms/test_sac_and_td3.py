"""SAC and TD3: their mathematics on known answers, and what they learn."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import BOX_ALGORITHMS, lines, make_policy, tiny, train
from tiny_envs import Cue

import troupe
from cluster.run_folder import RunFolder

each_algorithm = pytest.mark.parametrize("algorithm", BOX_ALGORITHMS)
OBS = np.ones(2, np.float32)
MIXED = {"low": [[10, None], [-3, None]], "high": [[14, None], [None, -1]]}


def gaussian_policy(low, high):
    box = spaces.Box(np.float32(low), np.float32(high))
    return make_policy(actions=box, head="squashed_gaussian", activation="relu")


@pytest.mark.parametrize(("raw", "expected"), [(0, -0.9189), (1, -0.5514), (10, -50.9189 + 18.614)])
def test_log_probabilities_are_those_of_the_unit_space_and_do_not_saturate(raw, expected):
    _, log_prob = gaussian_policy([-2], [2]).draw(torch.zeros(1, 2), torch.full((1, 1), float(raw)))
    assert log_prob.item() == pytest.approx(expected, abs=1e-3)


def test_on_every_kind_of_axis_the_density_is_the_gaussians_over_the_slope():
    policy = gaussian_policy([1, -np.inf, 2, -np.inf, -5], [3, np.inf, np.inf, -4, np.inf])
    outputs, noise = torch.randn(50, 15, generator=torch.manual_seed(0)).split(10, 1)
    outputs[:, 5:] = outputs[:, 5:].clamp(-1, 0)
    actions, log_probs = policy.draw(outputs, noise.requires_grad_())
    (slopes,) = torch.autograd.grad(actions.sum(), noise)
    naive = (-0.5 * noise**2 - 0.5 * math.log(2 * math.pi) - slopes.log()).sum(1)
    torch.testing.assert_close(log_probs, naive, atol=1e-2, rtol=0)
    codec = policy.actions
    points = codec.centre + codec.radius * actions.detach().numpy()
    assert ((codec.low < points) & (points < codec.high)).all(), "nothing is left to clipping"


@pytest.mark.parametrize(("shape", "target"), [((2,), -2), ((2, 3), -6)])
def test_the_temperature_rises_while_the_entropy_is_below_its_target(wired, shape, target):
    learner = wired(tiny("sac", "Aim", low=np.zeros(shape).tolist(), high=np.ones(shape).tolist()))[
        1
    ]
    assert learner.target_entropy == target
    for gap in (-1.0, 3.0):
        before = learner.temperature.flat.item()
        learner.after_policy_step({"entropy": torch.tensor(target + gap)})
        assert (learner.temperature.flat.item() - before) * gap < 0


def set_values(network, values):
    network.critics.flat.zero_()
    for head, value in zip(network.critics.heads, values, strict=True):
        head.bias.data.fill_(10.0 * value)


@pytest.mark.parametrize(("ending", "target"), [("terminated", 1), ("truncated", 3.25)])
def test_the_soft_target_takes_the_lower_q_at_the_true_final_observation(wired, ending, target):
    algorithm = {"gamma": 0.9, "temperature": 0.5, "scale_rewards": False}
    settings = tiny("sac", "Aim", weight=0, ending=ending, space="far")
    _, learner, client, unrolls = wired(settings | {"algorithm": algorithm}, 1)
    set_values(learner.target, [2, 3])
    learner.policy.flat.zero_()
    learner.policy.action_head.bias.data[1] = 1 - 0.5 * math.log(2 * math.pi)  # So log pi(0) is -1.
    batch = {
        k: torch.from_numpy(v) for k, v in learner.source.decode(client.sample(9).data).items()
    }
    batch["next_noise"].zero_()
    assert learner.targets(batch).tolist() == pytest.approx([target] * 9)
    seen, valid = unrolls[0].observations[..., 0], unrolls[0].valid
    real = set(zip(seen[:-1][valid], unrolls[0].actions[valid][:, 0], seen[1:][valid], strict=True))
    columns = (batch[k][:, 0].numpy() for k in ("observations", "actions", "next_observations"))
    assert set(zip(*columns, strict=True)) <= real


def test_td3_smooths_its_target_action_within_its_clip_and_the_bounds(wired):
    learner = wired(tiny("td3", "Aim"))[1]
    learner.lower_q = lambda network, inputs, actions: actions[:, 0]
    learner.target.flat.zero_()
    learner.target.action_head.bias.data.fill_(math.atanh(0.7))
    actions = learner.next_values(torch.ones(3, 2), torch.tensor([[-9.0], [1.0], [2.0]]))
    assert actions.tolist() == pytest.approx([0.2, 0.9, 1.0])


@each_algorithm
@pytest.mark.parametrize(
    ("length", "ending", "value"), [(5, "truncated", 10), (1, "terminated", 1)]
)
def test_the_learned_value_looks_past_time_limits_only(algorithm, length, ending, value):
    settings = tiny(algorithm, "Aim", 5000, weight=0, length=length, ending=ending)
    run = train("run", settings, {"algorithm": {"gamma": 0.9, "lr": 0.01, "lr_decay_steps": 5000}})
    assert troupe.load_policy(run.path).value(OBS) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(("algorithm", "weight"), [("sac", 1e-3), ("td3", 1e3)])
def test_every_kind_of_axis_is_learned_and_exported_whatever_the_rewards_scale(algorithm, weight):
    best = [[13, -1.5], [-2, -3]]
    settings = tiny(algorithm, "Aim", 2600, best=best, weight=weight, reward=0, **MIXED)
    near_defaults = {"lr": 1e-3, "tau": 0.01, "batch_size": 128, "samples_per_insert": 64}
    more = {"algorithm": near_defaults, "replay.min_size": 1000, "network.hidden": [192, 192]}
    run = train("run", settings, more)
    policy = troupe.load_policy(run.path)
    np.testing.assert_allclose(policy.act(OBS), best, atol=0.4)
    troupe.export(run.path, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    action, value = session.run(["action", "value"], {"obs": OBS[None]})
    np.testing.assert_allclose(action[0], policy.act(OBS), atol=1e-4)
    assert value[0] == pytest.approx(policy.value(OBS), rel=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "space", "more"),
    [
        ("sac", "dict", {"algorithm.prioritized": True, "network.precision": "bfloat16"}),
        ("sac", "image", {"network.hidden": None, "algorithm.lr": 1e-3}),
        ("td3", "nested", {"network.hidden": None, "algorithm.lr": 1e-3}),
    ],
)
def test_the_policy_learns_from_each_kind_of_observation(algorithm, space, more):
    run = train(
        "run", tiny(algorithm, "Aim", 900, space=space) | {"algorithm.samples_per_insert": 4}, more
    )
    policy, show = troupe.load_policy(run.path), Cue.SPACES[space][1]
    assert [policy.act(show(bit))[0] for bit in (0, 1)] == pytest.approx([-0.5, 0.5], abs=0.35)


@each_algorithm
def test_two_threads_make_the_updates_of_one(algorithm):
    runs = [train(str(n), tiny(algorithm, "Aim", 400), {"learner.threads": n}) for n in (1, 2)]
    one, two = (RunFolder(run.path).load_checkpoint().weights for run in runs)
    torch.testing.assert_close(one, two, atol=0, rtol=0)
    assert lines(runs[0].path, "episodes") == lines(runs[1].path, "episodes")


def test_actors_get_no_critics_and_act_uniformly_until_learning_starts(wired):
    _, learner, _, unrolls = wired(tiny("sac", "Aim", length=99), 20)
    assert len(learner.policy.export()["flat"]) == 3 * 32 + 33 * 32 + 33 * 2
    actions = np.concatenate([each.actions.ravel() for each in unrolls])
    assert np.quantile(actions, [0.1, 0.5, 0.9]) == pytest.approx([-0.8, 0, 0.8], abs=0.08)


def test_a_sampled_export_draws_what_the_policy_draws():
    run = train("run", tiny("sac", "Aim", 200, low=10, high=14))
    troupe.export(run.path, "policy.onnx", mode="sampled")
    onnxruntime.set_seed(0)
    (drawn,) = onnxruntime.InferenceSession("policy.onnx").run(
        ["action"], {"obs": np.ones((4000, 2), "f")}
    )
    policy = troupe.load_policy(run.path)
    policy.reset(seed=0)
    own = policy.act_batch([OBS] * 4000, greedy=False)
    assert np.quantile(drawn, [0.2, 0.8]) == pytest.approx(np.quantile(own, [0.2, 0.8]), abs=0.15)
    assert drawn.std() > 0.1


def test_a_resume_may_freeze_and_thaw_the_learned_temperature():
    def temperature(run):
        return RunFolder(run.path).load_checkpoint().learner["temperature"]["logarithm"].item()

    learned = temperature(train("run", tiny("sac", "Aim", 300)))
    frozen = temperature(troupe.resume("run", {"stop.steps": 500, "algorithm.temperature_lr": 0}))
    thawed = temperature(troupe.resume("run", {"stop.steps": 700, "algorithm.temperature_lr": 0.1}))
    assert math.log(0.01) != pytest.approx(learned) == frozen != thawed
