"""Ape-X and DQN: what reaches the replay, what is learned from it, and each switch's effect."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    REPLAY_ALGORITHMS,
    action_outputs,
    lines,
    make_policy,
    step,
    tiny,
    train,
)

import troupe
from actors.rollouts.writers import n_step
from cluster.pool.protocol import serve
from learner.algorithms.apex import ApexSettings
from learner.algorithms.dqn import DQNSettings
from learner.losses import td_loss
from learner.training.optimizer import Optimizer


def naive_transitions(unrolls, n, gamma):
    """Every transition whose n steps have been played, as bytes and numbers."""
    seen = np.concatenate([unrolls[0].observations[:1], *(u.observations[1:] for u in unrolls)])
    steps = {
        name: np.concatenate([u.steps()[name] for u in unrolls]) for name in unrolls[0].steps()
    }
    for t, env in np.argwhere(steps["valid"][: len(seen) - n]):
        total = 0.0
        for k in range(n):
            total += gamma**k * steps["rewards"][t + k, env]
            terminated = steps["terminated"][t + k, env]
            if terminated or steps["truncated"][t + k, env]:
                break
        discount = 0.0 if terminated else gamma ** (k + 1)
        after = seen[t + k + 1, env]
        yield seen[t, env], steps["actions"][t, env], total, discount, after


def fingerprint(observation, action, total, discount, after):
    following = after.tobytes() if discount else None  # A termination has no future to value.
    return observation.tobytes(), int(action), f"{total:.3f} {discount:.3f}", following


ATARI = {
    "env": {"id": "ALE/Breakout-v5", "atari": {"max_frames": 150, "life_loss": True}},
    "network.name": "mnih2013",
    "env.atari.frame_size": 42,
    "actors.envs": 2,
}


@pytest.mark.parametrize(("n", "unroll"), [(1, 16), (3, 11), (5, 2)])
@pytest.mark.parametrize(
    "env",
    [ATARI, {"env.kwargs.length": 5}, {"env.kwargs": {"length": 2, "ending": "truncated"}}],
    ids=["atari", "terminated", "truncated"],
)
def test_every_sampled_transition_is_what_the_env_gave(wired, env, n, unroll):
    settings = {"algorithm": {"n_step": n, "unroll": unroll, "gamma": 0.5}}
    _, learner, client, unrolls = wired(tiny("dqn", "Clock") | settings | env, 90 // unroll)
    assert any(each.terminated.any() or each.truncated.any() for each in unrolls)
    expected = [fingerprint(*each) for each in naive_transitions(unrolls, n, 0.5)]
    batch = learner.source.decode(client.sample(4000).data)
    batch["actions"] = batch["actions"][:, 0]
    assert client.stats()["size"] == len(expected)
    assert {fingerprint(*each) for each in zip(*batch.values(), strict=True)} == set(expected)


def test_n_steps_stop_at_a_time_limit_and_bootstrap_from_it():
    windows = {
        "rewards": np.array([[0, 1, 2, 0], [1, 2, 0, 100]]),
        "truncated": np.array([[0, 0, 1, 0], [0, 1, 0, 0]], bool),
        "terminated": np.array([[0, 0, 0, 0], [0, 0, 0, 1]], bool),
    }
    returns, discounts, steps = n_step(windows, frame_stack=1, gamma=0.5)
    assert ((returns + discounts * 8).tolist(), steps.tolist()) == ([4, 6], [2, 1])


def test_actors_set_first_priorities_to_the_errors_of_their_own_network(wired):
    settings = tiny("apex", "Clock", length=5) | {"algorithm.priority_alpha": 1}
    _, learner, client, _ = wired(settings, packets=3)
    sample = client.sample(200)
    batch = {name: torch.from_numpy(a) for name, a in learner.source.decode(sample.data).items()}
    taken = action_outputs(learner.policy, batch["observations"]).gather(1, batch["actions"])[:, 0]
    errors = (learner.targets(batch) - taken).abs().detach().numpy() + 1e-4
    mass = client.shard_stats()[0].mass
    assert sample.probabilities * mass == pytest.approx(errors, rel=1e-3, abs=1e-5)


def test_the_ladder_spans_all_envs_and_only_the_greediest_are_scored():
    apex = ApexSettings(name="apex")
    epsilons, scored = apex.epsilons(np.arange(3), 3, step=0)
    assert epsilons == pytest.approx([0.4, 0.01619, 0.000655], rel=1e-3)
    assert scored.tolist() == [False, False, True]
    dqn = DQNSettings(name="dqn", epsilon_end=0, epsilon_decay_steps=1000)
    assert dqn.epsilons(np.arange(4), 4, step=600)[0] == pytest.approx([0.4, 0.4, 0.4, 0.005])
    assert (apex.beta(0), apex.beta(500_000), apex.beta(10**9)) == pytest.approx((0.4, 0.7, 1))


@pytest.mark.parametrize("algorithm", REPLAY_ALGORITHMS)
def test_exploring_envs_do_not_drag_the_score_down(algorithm):
    wild = {"apex": {"epsilon_base": 1}, "dqn": {"epsilon_end": 1}}[algorithm]
    settings = tiny(algorithm, "OffsetActions", 3000, length=10)
    run = train("run", settings, {"algorithm": wild, "actors": {"count": 2, "envs": 2}})
    assert run.metrics["return_mean"] > 9.7
    assert 10 * run.metrics["episodes"] == pytest.approx(run.metrics["env_steps"] / 4, rel=0.1)


@pytest.mark.parametrize(
    ("switches", "future"),
    [({}, 30), ({"double_q": True}, 10), ({"target_every": None}, 2)],
)
def test_double_q_and_the_target_network_decide_whose_value_is_taken(wired, switches, future):
    _, learner, _, _ = wired(tiny("dqn", "Steady") | {"algorithm": switches | {"gamma": 0.5}})
    for network, q_values in ((learner.policy, [2.0, 1.0]), (learner.target, [10.0, 30.0])):
        network.flat.zero_()
        network.action_head.bias.data.copy_(torch.tensor(q_values))
    batch = {"next_observations": torch.ones(1, 2), "returns": 1.0, "discounts": 0.5}
    assert learner.targets(batch).item() == 1 + 0.5 * future


def learn(actor, learner, updates):
    while learner.version < updates:
        if learner.update() is None:
            slot, order = next(learner.orders([0]))
            learner.receive(slot, serve(actor, order.params, order.task))


def test_the_target_network_follows_in_jumps(wired):
    actor, learner, _, _ = wired(tiny("dqn", "Cue") | {"algorithm.target_every": 4})
    learn(actor, learner, 4)
    fourth = learner.policy.flat.clone()
    assert not learner.target.flat.equal(fourth)
    learn(actor, learner, 8)
    assert learner.target.flat.equal(fourth)


@pytest.mark.parametrize("dueling", [False, True])
def test_with_a_dueling_head_one_actions_lesson_moves_all_values(wired, dueling):
    policy = wired(tiny("dqn", "Steady") | {"algorithm.dueling": dueling})[1].policy
    action_outputs(policy, torch.ones(1, 2))[0, 0].backward()
    assert (policy.value_head is not None) == dueling
    assert policy.action_head.bias.grad.tolist() == ([0.5, -0.5] if dueling else [1, 0])


@pytest.mark.parametrize("prioritized", [False, True])
def test_priorities_are_written_back_only_when_switched_on(wired, prioritized):
    actor, learner, client, _ = wired(tiny("dqn", "Clock") | {"algorithm.prioritized": prioritized})
    learn(actor, learner, 1)
    before = client.shard_stats()[0].mass
    learner.state_dict()
    assert (client.shard_stats()[0].mass != before) == prioritized
    assert (client.sample(100).weights.min() < 1) == prioritized


def test_the_loss_is_weighted_and_clips_like_hubers():
    errors, weights = torch.tensor([-3.0, 0.5], requires_grad=True), torch.tensor([1.0, 0.5])
    for clip, pulls in ((None, [-1.5, 0.125]), (1.0, [-0.5, 0.125])):
        assert torch.autograd.grad(td_loss(errors, weights, clip), errors)[0].tolist() == pulls


def test_rmsprop_matches_the_formula():
    policy, rng = make_policy(), np.random.default_rng(0)
    optimizer, weights = Optimizer(policy, 0.9, 1e9), policy.flat.numpy().astype(float)
    optimizer.rmsprop_epsilon, mean, squares = 0.01, 0, 0
    for gradient in rng.normal(size=(5, len(weights))):
        optimizer.gradient.copy_(torch.from_numpy(gradient))
        step(optimizer, lr=0.1)
        mean, squares = 0.95 * mean + 0.05 * gradient, 0.95 * squares + 0.05 * gradient**2
        weights -= 0.1 * gradient / np.sqrt(squares - mean**2 + 0.01)
    assert policy.flat.numpy() == pytest.approx(weights, abs=1e-5)


@pytest.mark.parametrize(("ratio", "batch"), [(0.5, 32), (2, 1000), (None, 32)])
def test_a_serial_run_keeps_the_ratio_and_cannot_deadlock(ratio, batch):
    more = {"algorithm.samples_per_insert": ratio, "algorithm.batch_size": batch}
    metrics = train("run", tiny("apex", "Steady", 2000, length=999), more).metrics
    due = (ratio or batch / 64) * (metrics["trained_steps"] - 50)
    assert metrics["updates"] * batch == pytest.approx(due, abs=batch + 130 * (ratio or 1))
    assert metrics["trained_steps"] > 1400


def test_a_resumed_run_has_its_replay_whatever_the_store():
    more = {"replay.capacity": 600, "checkpoint": {"every_s": 0.05, "keep": 1}}
    train("run", tiny("apex", "Clock", 2000), more)
    assert len(list(Path("run/replay").iterdir())) <= 600 // 50 + 3, "old files are pruned"
    shutil.move("run", "moved")
    first = lines("moved", "metrics")[-1]
    changes = {"replay": {"store": "redis", "shards": 2, "capacity": 5000, "min_size": 600}}
    second = troupe.resume("moved", changes | {"stop.steps": first["env_steps"] + 1}).metrics
    assert second["replay_size"] >= 600
    assert second["updates"] > first["updates"]


def test_a_capacity_that_cannot_fit_ends_the_run_at_its_first_packet(monkeypatch):
    monkeypatch.setattr("replay_server.hosting.storage.free_memory", lambda: 4 * 10**7)
    with pytest.raises(troupe.InputError, match=r"replay\.capacity: At \d+ bytes each"):
        train("run", tiny("apex", "Clock"))
    assert lines("run", "metrics")[-1]["actor_restarts"] == 0
    assert troupe.resume("run", {"replay.capacity": 1000}).stopped_by == "stop.steps"
