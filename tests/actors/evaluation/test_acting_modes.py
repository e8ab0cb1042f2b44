"""Greedy and sampled actions, one at a time, in batches and from ONNX files."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import VECTOR, make_policy

from actors.errors import InputError
from actors.evaluation.onnx_export import export_policy
from actors.evaluation.trained_policy import TrainedPolicy

PAIR = spaces.Tuple([spaces.Discrete(5), VECTOR])
MASKED = spaces.Dict(pair=PAIR, action_mask=spaces.MultiBinary(3))
OBS = np.float32([0.5, -1, 0.2])


def shaken(*args, **kwargs):
    policy = make_policy("mlp", *args, **kwargs)
    policy.flat += 0.4 * torch.randn(len(policy.flat), generator=torch.manual_seed(0))
    policy.reward_scale.unit.fill_(7.0)
    return policy


def exported(policy, mode):
    export_policy(policy, Path("policy.onnx"), mode)
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession("policy.onnx")
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def shares(actions):
    return np.bincount(actions, minlength=3) / len(actions)


def test_acting_follows_the_mode_unless_told():
    policy, batch = TrainedPolicy(shaken(), "sampled"), [OBS] * 3000
    probs = policy.action_probs(OBS)
    policy.reset(seed=0)
    assert shares(policy.act_batch(batch)) == pytest.approx(probs, abs=0.03)
    assert len({policy.act(OBS) for _ in range(100)}) > 1
    assert {policy.act(OBS, greedy=True) for _ in range(20)} == {probs.argmax()}
    policy.mode = "greedy"
    assert set(policy.act_batch(batch)) == {probs.argmax()}
    assert shares(policy.act_batch(batch, greedy=False)) == pytest.approx(probs, abs=0.03)


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(9), PAIR, MASKED])
def test_a_batch_gives_what_its_rows_give(space):
    policy = TrainedPolicy(shaken(space, masked=space is MASKED))
    space.seed(0)
    rows = [space.sample() for _ in range(30)]
    batch = concatenate(space, rows, create_empty_array(space, 30))
    expected = [policy.act(row) for row in rows]
    assert policy.act_batch(rows).tolist() == policy.act_batch(batch).tolist() == expected
    with pytest.raises(InputError, match="observation"):
        policy.act_batch(rows[0])


def test_a_batch_obeys_masks_and_takes_the_empty_mask_of_a_final_observation():
    policy = TrainedPolicy(shaken(masked=True))
    actions = policy.act_batch([OBS] * 4, np.eye(4, 3, dtype=bool))
    assert actions.tolist() == [0, 1, 2, policy.act(OBS, [1, 1, 1])]
    with pytest.raises(InputError, match="one for each"):
        policy.act_batch([OBS] * 4, np.eye(3))


def test_each_row_has_a_recurrent_state_of_its_own():
    network = shaken(VECTOR, spaces.Box(-np.inf, np.inf, (2,)), lstm_size=4)
    batched, *singles = (TrainedPolicy(network) for _ in range(4))
    rng = np.random.default_rng(0)
    for step in range(8):
        batch, ended = rng.normal(size=(3, 3)), rng.random(3) < 0.3
        expected = [single.act(row) for single, row in zip(singles, batch, strict=True)]
        np.testing.assert_allclose(batched.act_batch(batch), expected, atol=1e-5)
        batched.reset(rows=ended if step % 2 else np.flatnonzero(ended))
        for row in np.flatnonzero(ended):
            singles[row].reset()
    with pytest.raises(InputError, match="3 rows, not 2"):
        batched.act_batch(batch[:2])


def test_an_export_samples_allowed_actions_with_the_probabilities_that_it_gives():
    network, mask = shaken(masked=True, lstm_size=2), [True, False, True]
    inputs = {"obs": OBS, "mask": mask, "state": np.zeros(4, "f")}
    found = exported(network, "sampled")(**{k: np.tile(v, (3000, 1)) for k, v in inputs.items()})
    policy = TrainedPolicy(network)
    assert list(found) == ["action", "next_state", "probs", "value"]
    assert found["probs"][0] == pytest.approx(policy.action_probs(OBS, mask), abs=1e-5)
    assert found["value"][0] == pytest.approx(policy.value(OBS), abs=1e-4)
    assert shares(found["action"]) == pytest.approx(found["probs"][0], abs=0.03)
    assert set(found["action"]) == {0, 2}


def test_an_export_gives_mean_and_standard_deviation_in_the_units_of_the_env():
    network = shaken(VECTOR, spaces.Box(10, 50, (2,)))
    network.flat *= 0.2
    network.log_std.data[:] = torch.tensor([0.1, 0.05]).log()
    found = exported(network, "sampled")(obs=np.tile(OBS, (3000, 1)))
    assert found["mean"][0] == pytest.approx(TrainedPolicy(network).act(OBS), abs=1e-4)
    assert found["std"][-1] == pytest.approx([2, 1])
    assert found["action"].mean(0) == pytest.approx(found["mean"][0], abs=0.15)
    assert found["action"].std(0) == pytest.approx([2, 1], rel=0.06)


def test_an_exported_q_policy_gives_q_values_and_never_samples():
    network, mask = shaken(head="q", masked=True), [False, True, True]
    found = exported(network, "sampled")(obs=np.tile(OBS, (50, 1)), mask=np.tile(mask, (50, 1)))
    policy = TrainedPolicy(network)
    assert set(found["action"]) == {policy.act(OBS, mask)}
    np.testing.assert_allclose(found["q_values"][0], policy.q_values(OBS, mask), atol=1e-4)
    assert found["value"][0] == pytest.approx(policy.value(OBS, mask), abs=1e-4)
