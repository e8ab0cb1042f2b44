"""The Q table, value iteration, REINFORCE, the Q critic and A2C, against exact answers."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import action_outputs, actor_and_learner, tiny, train
from tiny_envs import Forks

import troupe
from cluster.pool.protocol import serve


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_value_iteration_solves_bellmans_equations_as_linear_algebra_does(name):
    table, solution = gym.make(name).unwrapped.P, troupe.value_iteration(name, gamma=0.9)
    rng, size = np.random.default_rng(0), len(table)
    for policy in (solution.policy, *rng.integers(4, size=(5, size))):
        matrix, rewards = np.eye(size), np.zeros(size)
        for state, action in enumerate(policy):
            for chance, following, reward, terminated in table[state][action]:
                matrix[state, following] -= 0.9 * chance * (not terminated)
                rewards[state] += chance * reward
        values = np.linalg.solve(matrix, rewards)
        assert troupe.value_iteration(name, 0.9, policy).values == pytest.approx(values, abs=1e-6)
        assert (values <= solution.values + 1e-6).all()
    assert solution.q_values.max(1) == pytest.approx(solution.values)


def test_the_table_becomes_value_iterations():
    more = {"cluster.address": "serial", "stop.steps": 60_000, "env.kwargs.is_slippery": False}
    run = troupe.train("frozenlake-q_table", more | {"algorithm.epsilon_end": 1, "algorithm.lr": 1})
    policy, best = troupe.load_policy(run.path), troupe.value_iteration(troupe.make_env(run.path))
    table = np.array([policy.q_values(state) for state in range(16)])
    assert table == pytest.approx(best.q_values, abs=1e-3)
    assert troupe.resume(run.path, {"stop.steps": 61_000}).metrics["value_loss"] < 1e-6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (tiny("q_table", "Cue", space="image"), "q_table needs Discrete observations"),
        (tiny("q_table", "Cue", space="discrete") | {"network.hidden": [4]}, "network would be"),
        (
            tiny("q_table", "Cue", space="discrete") | {"algorithm.momentum": 0},
            "ignored by q_table",
        ),
        (tiny("q_actor_critic", "Thirteen"), "needs Discrete actions"),
        (tiny("reinforce", "Steady") | {"algorithm.unroll": 5}, "ignored by reinforce"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(settings, message):
    with pytest.raises(troupe.InputError, match=message):
        train("run", settings)


def test_value_iteration_needs_a_table():
    with pytest.raises(troupe.InputError, match="transition table"):
        troupe.value_iteration("CartPole-v1")


def exact_gradient(policy):
    """Of the expected return of `Forks`, by adding up every path."""
    gradient, total = policy.gradient_buffer(), 0
    chances = action_outputs(policy, torch.eye(3)).softmax(-1)
    for first, second in itertools.product(range(2), repeat=2):
        state = 1 + first
        rest = Forks.PAY[state][second] * Forks.GOES_ON[first]
        total = total + chances[0, first] * chances[state, second] * (Forks.PAY[0][first] + rest)
    total.backward()
    return gradient[:8].numpy().copy()


def test_reinforce_has_the_exact_gradient_and_a_baseline_lowers_only_its_variance():
    variances = {}
    for baseline in ("none", "mean", "value"):
        plain = {"gamma": 1, "entropy_weight": 0, "scale_rewards": False, "baseline": baseline}
        network = {"hidden": [], "normalize_observations": False}
        actor, learner = actor_and_learner(
            tiny("reinforce", "Forks")
            | {"algorithm": plain | {"name": "reinforce"}, "network": network, "actors.envs": 32}
        )
        learner.policy.action_head.weight.data.copy_(torch.tensor([[0.5, 0, -1], [0, 1, 0]]))
        if baseline == "value":
            learner.policy.value_head.weight.data.copy_(torch.tensor([[7.0, 4, 4]]))
        params = next(learner.orders([0]))[1].params
        samples = -np.array(
            [serve(actor, params, 6.0).payload.arrays["gradient"][:8] for _ in range(300)]
        )
        exact, errors = exact_gradient(learner.policy), samples.std(0) / np.sqrt(len(samples))
        assert (np.abs(samples.mean(0) - exact) < 4 * errors).all()
        assert np.abs(exact).max() > 5 * errors.max()
        variances[baseline] = samples.var(0).sum()
    assert variances["value"] < variances["mean"] < variances["none"] / 2


def test_reinforce_without_a_critic_learns_and_has_no_value():
    policy = troupe.load_policy(
        train("run", tiny("reinforce", "Cue", 600), {"algorithm.baseline": "mean"}).path
    )
    assert [policy.act([500.0 + bit]) for bit in (0, 1)] == [0, 1]
    with pytest.raises(troupe.InputError, match="no value function"):
        policy.value([500.0])


def test_the_q_critic_learns_the_q_values_of_its_policy():
    plain = {"algorithm.gamma": 1, "algorithm.scale_rewards": False, "algorithm.td_lambda": 0}
    settle = {
        "algorithm.entropy_weight": 30,
        "algorithm.lr_decay_steps": 20_000,
        "algorithm.lr": 0.01,
    }
    run = train("run", tiny("q_actor_critic", "Forks", 20_000), plain | settle)
    heads, _ = troupe.load_policy(run.path)._policy(torch.eye(3))
    chances, expected = heads["action"].softmax(-1), torch.tensor(Forks.PAY, dtype=torch.float)
    expected[0] += torch.tensor(Forks.GOES_ON) * (chances * expected).sum(1)[1:]
    torch.testing.assert_close(
        heads["value"][:, None] + heads["advantages"], expected, atol=0.4, rtol=0
    )


def test_a2c_applies_the_mean_of_one_fresh_gradient_from_each_live_actor():
    actor, learner = actor_and_learner(tiny("a2c", "Cue"))
    optimizer = learner.trainers["policy"].optimizer
    optimizer.apply = lambda: 0
    packets = {
        slot: serve(actor, order.params, order.task) for slot, order in learner.orders([0, 1, 2])
    }
    for slot in (0, 1):
        learner.receive(slot, packets[slot])
        assert (list(learner.orders([0, 1, 2])), learner.update()) == ([], None)
    learner.forget(2)
    assert list(learner.orders([0, 1])) == []
    assert learner.update()["policy_lag_max"] == 0
    mean = np.mean([packets[slot].payload.arrays["gradient"] for slot in (0, 1)], axis=0)
    assert optimizer.gradient.numpy() == pytest.approx(mean, abs=1e-6)
