"""Each algorithm, through the public interface, on tasks whose answers are known."""

import numpy as np
import pytest
import torch
from helpers import (
    GRADIENT_ALGORITHMS,
    REPLAY_ALGORITHMS,
    TEXTBOOK_ALGORITHMS,
    actor_and_learner,
    lines,
    tiny,
    train,
)
from tiny_envs import Cue

import troupe
from cluster.pool.protocol import serve
from cluster.run_folder import RunFolder

ALGORITHMS = [
    *GRADIENT_ALGORITHMS,
    *REPLAY_ALGORITHMS,
    "r2d2",
    "rainbow",
    "option_critic",
    *TEXTBOOK_ALGORITHMS,
]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
SETTLE = {"algorithm.lr_decay_steps": 6000, "algorithm.lr_final_share": 0.02}


@each_algorithm
@pytest.mark.parametrize(
    ("length", "ending", "value"), [(5, "truncated", 10), (1, "terminated", 1)]
)
def test_the_learned_value_looks_past_time_limits_only(algorithm, length, ending, value):
    steps = 4000 if algorithm in ("r2d2", "rainbow", "apex") else 8000
    steps //= 2 if ending == "terminated" else 1  # Then there is nothing to bootstrap.
    settings = tiny(algorithm, "Steady", steps, length=length, ending=ending) | SETTLE
    run = train(
        "run", settings, {"algorithm": {"gamma": 0.9, "lr": 0.01, "lr_decay_steps": 0.75 * steps}}
    )
    assert troupe.load_policy(run.path).value(np.ones(2)) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize("algorithm", ["a3c", "ppo", "pqn", "apex", "option_critic", "reinforce"])
def test_discrete_actions_keep_their_start(algorithm):
    run = train("run", tiny(algorithm, "OffsetActions", 2000, length=1))
    assert troupe.load_policy(run.path).act(np.ones(2)) == 6


@pytest.mark.parametrize("algorithm", ["a3c", "impala", "ppo", "reinforce"])
def test_box_actions_stay_in_bounds_and_find_the_optimum(algorithm):
    run = train("run", tiny(algorithm, "Thirteen", 6000, length=1), SETTLE)
    policy = troupe.load_policy(run.path)
    assert policy.act(np.ones(2))[0] == pytest.approx(13, abs=0.3)
    assert all(10 <= policy.act(np.full(2, x), greedy=False)[0] <= 14 for x in range(-50, 50))


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [(algorithm, space) for algorithm in ALGORITHMS for space in ("far", "image")]
    + [("ppo", space) for space in ("discrete", "binary", "tuple", "dict", "floats")]
    + [(algorithm, "nested") for algorithm in ("a3c", "ppo", "apex")],
)
def test_the_policy_learns_from_each_kind_of_observation(algorithm, space):
    run = train("run", tiny(algorithm, "Cue", 1500, space=space), {"algorithm.lr": 1e-3})
    policy, show = troupe.load_policy(run.path), Cue.SPACES[space][1]
    assert [policy.act(show(bit)) for bit in (0, 1)] == [0, 1]
    assert troupe.evaluate(run.path, episodes=30).mean == 1


def test_the_order_of_a_dicts_keys_does_not_matter():
    policy = troupe.load_policy(train("run", tiny("ppo", "Cue", 200, space="dict")).path)
    assert policy.value({"a": [0.3], "b": 1}) == policy.value({"b": 1, "a": [0.3]})
    assert policy.value({"a": [0.3], "b": 1}) != policy.value({"a": [0.3], "b": 0})


@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
@pytest.mark.parametrize("max_lag", [0, 2])
def test_lag_reaches_its_bound_and_no_further(algorithm, max_lag):
    actor, learner = actor_and_learner(tiny(algorithm, "Steady") | {"algorithm.max_lag": max_lag})
    lags, orders = [], []
    while len(lags) < 8:
        orders += learner.orders(range(4))
        slot, order = orders.pop(0)
        learner.receive(slot, serve(actor, order.params, order.task))
        lags.append(learner.update()["policy_lag_max"])
    assert max(lags) == max_lag


def test_ppo_clips_around_the_present_policy_and_weighs_a_lagging_batch():
    more = {"max_lag": 1, "epochs": 2, "normalize_advantages": False, "gamma": 0.0}
    settings = {f"algorithm.{key}": value for key, value in more.items()}
    actor, learner = actor_and_learner(tiny("ppo", "Cue") | settings)
    slot, order = next(learner.orders([0]))
    learner.receive(slot, packet := serve(actor, order.params, order.task))
    learner.policy.action_head.bias.data += torch.tensor([1.0, -1.0])  # An update in between
    seen = []
    learner.train_in_minibatches = lambda batch, steps, *_: seen.append((batch, steps)) or {}
    learner.policy.normalizer.is_frozen = True
    learner.update()
    ((batch, steps),) = seen
    for t, env in batch["valid"].nonzero().tolist():
        heads = learner.policy(batch["observations"][t, env][None])[0]
        chance = heads["action"].softmax(1)[0, batch["actions"][t, env]].item()
        weight = chance / np.exp(packet.payload.arrays["log_probs"][t, env])
        advantage = (batch["rewards"][t, env] / learner.policy.reward_scale.unit) - heads["value"]
        assert abs(weight - 1) > 0.5
        assert steps["log_probs"][t, env].exp().item() == pytest.approx(chance, abs=1e-5)
        assert steps["advantages"][t, env].item() == pytest.approx(weight * advantage.item(), 1e-3)


def test_a3c_applies_each_gradient_and_drops_those_past_its_bound():
    actor, learner = actor_and_learner(tiny("a3c", "Steady") | {"algorithm.max_staleness": 2})
    applied = []
    for _ in range(2):
        for slot, order in list(learner.orders(range(2))):
            learner.receive(slot, serve(actor, order.params, order.task))
            applied.append(learner.update())
    assert [metrics and metrics["policy_lag"] for metrics in applied] == [0, 1, 2, None] * 2
    assert applied[4]["dropped_gradients"] == 1


def test_a3c_and_impala_have_one_gradient_without_lag():
    """A3C keeps its graphs from acting; IMPALA's learner computes everything again."""
    gradients, exact = [], {"network.precision": "float32", "algorithm.scale_rewards": False}
    for algorithm in ("a3c", "impala"):
        settings = tiny(algorithm, "Cue", space="image", length=3)
        actor, learner = actor_and_learner(settings | {"algorithm.entropy_weight": 0.1} | exact)
        optimizer = learner.trainers["policy"].optimizer
        optimizer.apply = lambda held=optimizer: gradients.append(held.gradient) or 0
        slot, order = next(learner.orders([0]))
        learner.receive(slot, serve(actor, order.params, order.task))
        learner.update()
    assert gradients[0].norm() > 0
    torch.testing.assert_close(*gradients)


def test_the_saved_policy_is_an_average_and_training_goes_on_from_the_newest_weights():
    settings = tiny("pqn", "Steady", 4000)
    plain = RunFolder(train("plain", settings).path).load_checkpoint().policy()
    folder = RunFolder(train("averaged", settings, {"algorithm.average_steps": 150}).path)
    saved = folder.load_checkpoint()
    assert torch.equal(saved.learner["newest"], plain.flat)
    assert 0 < (saved.policy().flat - plain.flat).norm() < 0.1 * plain.flat.norm()
    _, learner = actor_and_learner(settings | {"algorithm.average_steps": 150})
    learner.policy.load_state_dict(saved.weights)
    learner.load_state_dict(saved.learner)
    assert torch.equal(learner.policy.flat, plain.flat)
    assert torch.equal(learner.policy.average, saved.policy().flat)


@each_algorithm
def test_a_serial_run_repeats_from_its_config(algorithm):
    first = train("first", tiny(algorithm, "Cue", 500), {"actors.count": 2})
    second = troupe.train(first.path / "config.yaml", {"out": "second"})
    assert lines(first.path, "episodes") == lines(second.path, "episodes")
    assert len({troupe.load_policy(run.path).value([500.0]) for run in (first, second)}) == 1


def test_what_a_loaded_policy_offers():
    actor_critic, q = (
        troupe.load_policy(train(name, tiny(name, "OffsetActions", 500)).path)
        for name in ("ppo", "pqn")
    )
    obs = np.ones(2)
    assert actor_critic.action_probs(obs).sum() == pytest.approx(1)
    assert actor_critic.action_probs(obs, [True, False]).tolist() == [1, 0]
    assert q.q_values(obs).max() == pytest.approx(q.value(obs))
    assert [q.act(obs, mask) for mask in ([1, 0], [0, 1])] == [5, 6]
    for misuse, message in [
        (lambda: q.action_probs(obs), "actor-critic"),
        (lambda: actor_critic.q_values(obs), "Q-learning"),
        (lambda: q.act(np.ones((1, 2))), r"shape is \(1, 2\)"),
        (lambda: q.act(obs, [0, 0]), "at least one"),
    ]:
        with pytest.raises(troupe.InputError, match=message):
            misuse()
