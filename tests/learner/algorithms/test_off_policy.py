"""What holds for every algorithm that learns from the replay buffer."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import tiny, train

import troupe
from cluster.run import resources
from cluster.run_folder import RunFolder

GOALS = {"algorithm.her": True}
HALVED = {"name": "ClipReward", "kwargs": {"max_reward": 0.5}}
CASES = {"sac": "Aim", "td3": "Aim", "r2d2": "Masked", "rainbow": "Masked"}


@pytest.mark.parametrize("algorithm", CASES)
def test_a_run_resumes_with_its_replay_and_all_of_its_learner_under_two_learners(
    algorithm, wired, monkeypatch
):
    settings = tiny(algorithm, CASES[algorithm], 400)
    first = train("run", settings)
    saved, learner = RunFolder(first.path).load_checkpoint(), wired(settings)[1]
    learner.policy.load_state_dict(saved.weights)
    learner.load_state_dict(saved.learner)
    for name, part in learner._parts().items():
        torch.testing.assert_close(part.state_dict(), saved.learner[name])
    assert all(trainer.optimizer.state_dict()["steps"] for trainer in learner.trainers.values())
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    changes = {"stop.steps": 700, "replay.min_size": 300, "learner.count": 2, "actors.count": 2}
    second = troupe.resume("run", changes).metrics
    assert (second["learners"], second["learner_restarts"]) == (2, 0)
    assert second["updates"] > first.metrics["updates"] > 0
    assert second["replay_size"] > 1.3 * first.metrics["replay_size"]


@pytest.mark.parametrize("algorithm", ["r2d2", "rainbow"])
def test_masks_hold_and_the_export_has_the_q_values(algorithm):
    run = train("run", tiny(algorithm, "Masked", 1500))
    assert troupe.evaluate(run.path, 20).mean > 5.5
    troupe.export(run.path, "policy.onnx")
    inputs = {"obs": np.ones((1, 2), "f"), "mask": np.array([[False, True, True]])}
    inputs |= {"state": np.zeros((1, 16), "f")} if algorithm == "r2d2" else {}
    (q_values,) = onnxruntime.InferenceSession("policy.onnx").run(["q_values"], inputs)
    expected = troupe.load_policy(run.path).q_values(np.ones(2), [0, 1, 1])
    np.testing.assert_allclose(q_values[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (tiny("sac", "Steady"), "needs Box actions.*such as rainbow"),
        (tiny("rainbow", "Aim"), "needs Discrete actions.*such as sac"),
        (tiny("r2d2", "Steady") | {"algorithm.burn_in": 17}, "longer than the sequence.*Lower"),
        (tiny("r2d2", "Steady") | {"network.lstm": False}, "needs one"),
        (tiny("rainbow", "Steady") | {"algorithm.value_range": [1, -1]}, "lowest, highest"),
        (tiny("td3", "Aim") | GOALS, "achieved_goal and desired_goal"),
        (tiny("dqn", "Walk") | GOALS | {"env.frame_stack": 2}, "Remove env.frame_stack"),
        (tiny("dqn", "Walk") | GOALS | {"env.wrappers": [HALVED]}, "a wrapper changes its rewards"),
        (tiny("dqn", "Walk") | {"algorithm": {"her": False, "her_reward": "a:b"}}, "be ignored"),
        (tiny("dqn", "Walk") | {"algorithm.her_goals": 2}, "without algorithm.her=true"),
        (tiny("dqn", "Walk") | {"algorithm.her_reward": "math:pi"}, "no function called pi"),
        (
            tiny("sac", "Aim") | GOALS | {"env": {"id": "FetchReach-v4", "backend": "envpool"}},
            "no compute_reward.*Set algorithm.her_reward",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(settings, message):
    with pytest.raises(troupe.InputError, match=message):
        train("run", settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(("algorithm", "capacity"), [("sac", 2 * 10**6), ("r2d2", 10**7)])
def test_a_replay_that_cannot_fit_names_a_capacity_that_does(algorithm, capacity, monkeypatch):
    monkeypatch.setattr("replay_server.hosting.storage.free_memory", lambda: 10**8)
    settings = tiny(algorithm, CASES[algorithm], 300) | {"replay.capacity": capacity}
    with pytest.raises(troupe.InputError, match=f"capacity of {capacity:,} needs") as error:
        train("run", settings)
    fitting = int(str(error.value).split("Lower capacity to ")[1].split(", ")[0].replace(",", ""))
    assert fitting > 100_000
    assert troupe.resume("run", {"replay.capacity": fitting}).stopped_by == "stop.steps"
