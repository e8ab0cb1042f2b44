"""Curiosity, the auxiliary tasks, and transfer."""

import shutil

import numpy as np
import pytest
import torch
from helpers import actor_and_learner, lines, make_policy, tiny, train

import troupe
from cluster.pool.protocol import serve
from cluster.run_folder import RunFolder
from learner.addons.auxiliary import GRID, pixel_changes
from learner.addons.curiosity import Curiosity, CuriositySettings

TASKS = {"pixel_control": 1, "reward_prediction": 1, "value_replay": 1}
PLAIN_BONUS = {"curiosity": {"weight": 0.05}, "scale_rewards": False}
ALL = {"algorithm.curiosity": {}, "algorithm.auxiliary": TASKS}


def update(actor, learner):
    slot, order = next(learner.orders([0]))
    learner.receive(slot, serve(actor, order.params, order.task))
    return learner.update()


def test_curiosity_fades_for_what_is_familiar_and_is_drawn_by_what_is_new():
    rng = np.random.default_rng(0)
    curiosity = Curiosity(CuriositySettings(), make_policy(), rng)

    def bonuses(odd_row=None):
        """The observation shows the action before it."""
        actions = torch.from_numpy(rng.integers(3, size=(17, 8)))
        observations, flags = torch.eye(3)[actions], torch.zeros(16, 8, dtype=torch.bool)
        if odd_row:
            observations[odd_row] = -2.0
        batch = {"observations": observations, "actions": actions[1:], "rewards": flags.float()}
        metrics = curiosity.see(batch := batch | {"valid": ~flags, "terminated": flags})
        return batch["rewards"], metrics

    first = bonuses()[1]
    for _ in range(300):
        last = bonuses()[1]
    assert last["curiosity_inverse_loss"] < first["curiosity_inverse_loss"] / 20
    rewards = bonuses(odd_row=5)[0]
    assert rewards[4].min() > 5 * rewards[8:].max()


@pytest.mark.parametrize("env", ["Thirteen", "Choices", "Masked"])
def test_curiosity_serves_every_kind_of_action(env):
    run = train("run", tiny("ppo", env, 200, length=4), {"algorithm": PLAIN_BONUS})
    assert run.metrics["curiosity_inverse_loss"] > 0 < run.metrics["curiosity_forward_loss"]
    # The bonus is the weight times the error over its recent mean, so it falls as the models learn.
    assert 0 < run.metrics["curiosity_reward"] < 0.05


@pytest.mark.parametrize("algorithm", ["impala", "ppo", "pqn", "q_actor_critic"])
def test_addons_leave_scores_alone_and_resume(algorithm):
    settings = tiny(algorithm, "Cue", 150, space="image", length=5) | ALL
    first = train("run", settings, {"network.lstm": algorithm != "impala"})
    assert {episode["return"] % 1 for episode in lines("run", "episodes")} == {0}
    assert min(first.metrics[f"{name}_loss"] for name in (*TASKS, "curiosity_forward")) > 0
    before = RunFolder("run").load_checkpoint().learner
    after = troupe.resume("run", {"stop.steps": first.metrics["env_steps"] + 1}).metrics
    steps = RunFolder("run").load_checkpoint().learner["curiosity"]["optimizer"]["steps"]
    assert steps == after["updates"] == before["version"] + 1


def test_pixel_changes_equal_a_naive_mean():
    images = torch.randint(256, (3, 2, 4, 2 * GRID, 3 * GRID), generator=torch.manual_seed(0))
    changes = pixel_changes(images.byte(), frame_stack=2)
    for t, env, row, column in np.ndindex(2, 2, GRID, GRID):
        cell = images[t : t + 2, env, 2:, 2 * row : 2 * row + 2, 3 * column : 3 * column + 3]
        naive = (cell[1] - cell[0]).abs().float().mean() / 255
        assert changes[t, env, row * GRID + column] == pytest.approx(naive)


@pytest.mark.parametrize("task", TASKS)
def test_each_task_trains_the_torso_in_proportion_to_its_weight(task):
    gradients = []
    for weight in (1, 3):
        settings = tiny("impala", "Cue", space="image", length=5)
        settings |= {f"algorithm.auxiliary.{task}": weight, "network.precision": "float32"}
        actor, learner = actor_and_learner(settings)
        learner.learn_from = lambda batch, held=learner: held.addons["auxiliary"].before_step(0.0)
        update(actor, learner)
        gradients.append(learner.policy.torso[0].weight.grad)
    assert gradients[0].norm() > 0
    torch.testing.assert_close(3 * gradients[0], gradients[1], atol=1e-5, rtol=1e-3)


def test_reward_prediction_learns_a_reward_that_can_be_foreseen():
    actor, learner = actor_and_learner(
        tiny("impala", "Countdown") | {"algorithm.auxiliary.reward_prediction": 1}
    )
    losses = [update(actor, learner)["reward_prediction_loss"] for _ in range(60)]
    assert losses[-1] < 0.05 < 0.5 < losses[0]


def test_an_addon_that_cannot_serve_is_refused_by_name():
    for algorithm, more, message in [
        ("ppo", {"algorithm.auxiliary.pixel_control": 1}, "pixel_control needs .* image"),
        ("ppo", {"algorithm.auxiliary": {}}, "has no task"),
        ("es", {"algorithm.curiosity": {}}, "curiosity would be ignored by es"),
        ("ppo", {"algorithm.transfer.run": "nowhere"}, "nowhere holds no run"),
    ]:
        with pytest.raises(troupe.InputError, match=message):
            troupe.train(tiny(algorithm, "Steady") | more)


@pytest.mark.parametrize(("env", "keeps_heads"), [("Clock", True), ("Thirteen", False)])
def test_transfer_keeps_the_torso_and_the_heads_that_still_fit(env, keeps_heads):
    source = RunFolder(train("source", tiny("ppo", "Clock", 300)).path).load_checkpoint().weights
    transfer = {"algorithm.transfer": {"run": "source", "freeze_torso": True}, "seed": 5}
    with pytest.raises(troupe.RunError, match="before its first update"):
        train("run", tiny("impala", env), transfer | {"stop.seconds": 1e-9})
    began = RunFolder("run").load_checkpoint().weights
    assert began["value_head.weight"].equal(source["value_head.weight"]) == keeps_heads
    with pytest.raises(troupe.InputError, match="does not fit"):
        train("other", tiny("ppo", env), transfer | {"network.hidden": [64, 32]})
    shutil.rmtree("source")
    troupe.resume("run", {"stop.seconds": None})
    ended = RunFolder("run").load_checkpoint().weights
    for name in ("torso.0.weight", "torso.2.bias", "normalizer.centre"):
        assert ended[name].equal(source[name])
    assert not ended["action_head.weight"].equal(began["action_head.weight"])
