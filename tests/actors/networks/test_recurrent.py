"""The LSTM, and frame stacking."""

import numpy as np
import pytest
import torch
from helpers import (
    GRADIENT_ALGORITHMS,
    actor_and_learner,
    make_policy,
    outputs_and_values,
    tiny,
    train,
)

import troupe
from actors.networks.recurrent import LSTM
from cluster.pool.protocol import serve
from learner.batches import forward_over, minibatches, recurrence, to_batch

CPU = torch.device("cpu")
WITH_LSTM = {"network.lstm": True}


@torch.no_grad()
def test_the_cell_matches_torchs():
    ours, oracle, inputs = LSTM(3, 5), torch.nn.LSTM(3, 5), torch.randn(6, 2, 3)
    order = torch.arange(20).view(4, 5)[[0, 1, 3, 2]].flatten()
    oracle.weight_ih_l0.copy_(ours.from_inputs.weight[order])
    oracle.weight_hh_l0.copy_(ours.from_hidden.weight[order])
    oracle.bias_ih_l0.copy_(ours.from_inputs.bias[order])
    oracle.bias_hh_l0.copy_(torch.arange(20) // 5 == 1)
    outputs, _ = ours(inputs.flatten(0, 1), torch.zeros(2, 10), torch.zeros(6, 2, dtype=bool))
    torch.testing.assert_close(outputs[:, 3:], oracle(inputs)[0].flatten(0, 1))


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@torch.no_grad()
def test_an_episode_looks_the_same_alone_and_after_another_to_actor_and_learner(ending):
    settings = tiny("ppo", "Clock", length=4, ending=ending) | WITH_LSTM | {"algorithm.unroll": 7}
    actor, learner = actor_and_learner(settings)
    ((_, order),) = list(learner.orders([0]))[:1]
    batches = [to_batch([serve(actor, order.params, 0).payload.arrays], CPU) for _ in range(2)]
    for batch in batches:
        torch.testing.assert_close(forward_over(batch, learner.policy)[1], batch["values"])
    # Each episode has five rows, its final observation included. The second spans both unrolls.
    seen, values = (
        torch.cat([batches[0][k][5:7], batches[1][k][:3]]) for k in ("observations", "values")
    )
    state = fresh = torch.zeros(4, learner.policy.state_size)
    for row, value in zip(seen, values, strict=True):
        heads, state = learner.policy(row, state)
        torch.testing.assert_close(heads["value"], value)
    assert not torch.allclose(learner.policy(seen[-1], fresh)[0]["value"], values[-1])


@torch.no_grad()
def test_minibatches_keep_unrolls_whole():
    policy, rng = make_policy(lstm_size=4), np.random.default_rng(0)
    batch = {"observations": torch.randn(6, 7, 3), "state": torch.randn(1, 7, 8)}
    batch["valid"] = torch.from_numpy(rng.random((5, 7)) < 0.8)
    batch["first"] = torch.cat([torch.zeros(1, 7, dtype=bool), ~batch["valid"]])
    steps = {"observations": batch["observations"][:-1], "valid": batch["valid"]}
    steps["first"] = batch["first"][:-1]
    steps["outputs"] = forward_over(batch, policy)[0]
    parts = list(minibatches(steps | {"state": batch["state"]}, 10, 1, rng))
    for part in parts:
        outputs, _ = outputs_and_values(policy, part["observations"], *recurrence(part))
        torch.testing.assert_close(outputs, part["outputs"])
    assert (len(parts), sum(len(part["valid"]) for part in parts)) == (3, 35)


@pytest.mark.parametrize(
    ("algorithm", "more"),
    [(name, WITH_LSTM) for name in GRADIENT_ALGORITHMS] + [("apex", {"env.frame_stack": 4})],
)
def test_a_cue_is_remembered(algorithm, more):
    greedy = {"algorithm.epsilon_decay_steps": 2000} if algorithm == "pqn" else {}
    settings = tiny(algorithm, "Recall", 30_000, blanks=2) | {"stop.return": 1} | greedy
    run = train("run", settings, more)
    assert troupe.evaluate(run.path, 40).mean == 1
    policy, env = troupe.load_policy(run.path), troupe.make_env(run.path)
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(4):
            assert policy.value(observation) == policy.value(observation)
            observation, reward, *_ = env.step(policy.act(observation))
        assert reward == 1


@pytest.mark.parametrize("algorithm", ["es", "dqn"])
def test_algorithms_without_an_lstm_say_what_to_use_instead(algorithm):
    with pytest.raises(troupe.InputError, match=r"cannot train an LSTM.*env\.frame_stack"):
        train("run", tiny(algorithm, "Recall") | WITH_LSTM)
