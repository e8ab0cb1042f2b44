"""R2D2: what a sequence holds, its burn-in, and its rescaled targets."""

import numpy as np
import pytest
import torch
from helpers import tiny, train
from hypothesis import given
from hypothesis import strategies as st

import troupe
from actors.networks.recurrent import LSTM
from actors.networks.rescaling import rescale, unscale
from actors.spaces.frames import restack
from learner.returns import Outcomes, n_step_returns


def sampled(client, count):
    sample = client.sample(count)
    return {k: torch.from_numpy(v) for k, v in (sample.data | {"weights": sample.weights}).items()}


def test_rescaling_and_its_inverse_keep_their_precision():
    assert rescale(torch.tensor([3.0, -3.0])).tolist() == pytest.approx([1.003, -1.003])
    values = torch.tensor([0.0, 1e-6, -1e-3, 1.0, -40.0, 1e6])
    torch.testing.assert_close(unscale(rescale(values)), values, rtol=1e-5, atol=0)


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_n_step_returns_match_a_plain_sum(seed, n):
    rng = torch.Generator().manual_seed(seed)
    rewards, values = torch.randn(2, 6, 1, generator=rng)
    terminated, truncated = torch.rand(2, 6, 1, generator=rng) < 0.2
    outcomes = Outcomes(rewards, terminated, truncated, torch.ones(6, 1, dtype=bool))
    for start, found in enumerate(n_step_returns(outcomes, values, 0.9, n)):
        last = next(
            t for t in range(start, 6) if terminated[t] or truncated[t] or t in (5, start + n - 1)
        )
        total = sum(0.9 ** (t - start) * rewards[t] for t in range(start, last + 1))
        total += 0.9 ** (last + 1 - start) * values[last] * ~terminated[last]
        assert found.item() == pytest.approx(total.item(), abs=1e-5)


@pytest.mark.parametrize(("ends", "output"), [(False, 10), (True, 4)])
def test_a_sequence_stores_the_state_from_before_its_burn_in(wired, monkeypatch, ends, output):
    rows, outputs = [], []

    def add(lstm, features, state, first):
        """In place of the LSTM, a cell that adds up the inputs."""
        states = []
        for t, row in enumerate(inputs.unflatten(0, (-1, len(state)))):
            state = state if first is None else state * ~first.reshape(-1, len(state), 1)[t]
            states.append(state := state + row)
        outputs.append(torch.cat(states))
        return torch.cat([features, outputs[-1][:, :8]], 1), state

    def note(_, given):
        nonlocal inputs
        rows.append(inputs := (given[0][:, :1] + 1).requires_grad_())

    inputs = None
    monkeypatch.setattr(LSTM, "forward", add)
    settings = tiny("r2d2", "Clock", length=99) | {"algorithm": {"unroll": 3, "burn_in": 1}}
    actor, learner, client, _ = wired(settings | {"actors.envs": 1, "algorithm.prioritized": False})
    for network in (actor.policy, learner.policy, learner.target):
        network.normalizer.register_forward_pre_hook(note)
    for _ in range(2):
        actor.collect(learner.source.assign([0], 0).__next__()[1])
        learner.forget(0)
    batch = sampled(client, 20)
    second = int(batch["frames"][:, 0, 0].argmax())
    batch = {name: each[second][None] for name, each in batch.items()}
    assert (batch["frames"][0, 0, 0] + 1, batch["state"][0, 0, 0]) == (3, 3)
    batch["first"][0, 1] = ends
    rows.clear(), outputs.clear()
    learner.loss(batch)[0].backward()
    assert outputs[1][0, 0] == output
    assert rows[0].grad is None and rows[1].grad.any()


def test_the_target_is_rescaled_and_the_priority_leans_to_the_largest_error(wired):
    algorithm = {"gamma": 0.5, "n_step": 1, "unroll": 2, "burn_in": 0, "dueling": False}
    _, learner, client, _ = wired(tiny("r2d2", "Steady", length=99) | {"algorithm": algorithm}, 1)
    for network, output in ((learner.policy, 0.0), (learner.target, 4.0)):
        network.flat.zero_()
        network.action_head.bias.data.fill_(rescale(torch.tensor(output)))
    batch = sampled(client, 1)
    assert learner.loss(batch)[0].item() == pytest.approx(0.5 * 1.003**2)
    batch["rewards"][0, 1] = -2
    assert learner.loss(batch)[1]["priorities"].item() == pytest.approx(0.95 * 1.003, rel=1e-3)


def test_the_learner_sees_what_the_actor_saw_and_finds_its_priorities(wired):
    atari = {"id": "ALE/Breakout-v5", "kwargs": {}, "atari": {"max_frames": 110, "frame_size": 42}}
    algorithm = {"unroll": 5, "burn_in": 4, "priority_alpha": 1}
    more = {"env": atari, "actors.envs": 1, "algorithm": algorithm, "network.precision": "float32"}
    _, learner, client, unrolls = wired(tiny("r2d2", "Steady") | more, 8)
    assert any(each.truncated.any() for each in unrolls)
    sample = client.sample(60, beta=0)
    batch = {name: torch.from_numpy(each) for name, each in sample.data.items()}
    assert batch["frames"].shape == (60, 3 + 4 + 5 + 1, 42, 42)
    stacks = restack(batch["frames"].transpose(0, 1), batch["first"].T)[4:].numpy()
    assert {stacks[:, i].tobytes() for i in range(60)} <= {
        u.observations[:, 0].tobytes() for u in unrolls
    }
    priorities = learner.loss(batch | {"weights": 1})[1]["priorities"]
    assert sample.probabilities * client.shard_stats()[0].mass == pytest.approx(
        priorities, abs=1e-3
    )


def test_it_remembers_a_cue_across_sequences_and_counts_in_timesteps():
    algorithm = {"unroll": 8, "batch_size": 16, "samples_per_insert": 8, "burn_in": 4}
    more = {"algorithm": algorithm, "replay.capacity": 4000, "network.lstm_size": 16}
    run = train("run", tiny("r2d2", "Recall", 6000, blanks=3), more)
    assert troupe.evaluate(run.path, 30).mean == 1
    assert run.metrics["replay_size"] == 4000 / 8
    assert run.metrics["updates"] == pytest.approx(6000 * 8 / (16 * 8), rel=0.1)
    assert np.isfinite(troupe.load_policy(run.path).q_values(np.zeros(2))).all()
