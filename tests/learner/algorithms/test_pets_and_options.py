"""Planning through a learned model, and options."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import actor_and_learner, tiny, train

import troupe
from actors.networks.world_model import Forecast

SMALL = {"horizon": 3, "candidates": 30, "ensemble": 2, "lr": 0.01}


def test_pets_learns_what_pays_and_resumes():
    run = train(
        "run", tiny("pets", "Aim", 800, low=10, high=14, best=13, length=3), {"algorithm": SMALL}
    )
    assert troupe.load_policy(run.path).act(np.ones(2)) == pytest.approx([13], abs=0.3)
    assert troupe.resume(run.path, {"stop.steps": 900}).metrics["model_error"] < 0.1
    with pytest.raises(troupe.InputError, match="cannot be exported"):
        troupe.export(run.path, "policy.onnx")
    with pytest.raises(troupe.InputError, match="vectors of features"):
        train("images", tiny("pets", "Aim", space="image"))


@pytest.mark.parametrize(("ending", "goes_on"), [("terminated", False), ("truncated", True)])
def test_its_model_takes_only_a_termination_for_an_end(ending, goes_on):
    run = train("run", tiny("pets", "Aim", 500, ending=ending), {"algorithm": SMALL})
    model = troupe.load_policy(run.path)._policy.model
    assert (model(torch.zeros(2, 1, 2), torch.zeros(2, 1, 1)).end_logits < 0).tolist() == [
        [goes_on]
    ] * 2


def test_a_plans_worth_is_the_members_mean_return_until_an_end(wired):
    policy = wired(tiny("pets", "Aim") | {"algorithm": SMALL | {"gamma": 0.5}})[1].policy

    def forecast(seen, actions):
        """The action moves the first feature, which member e pays e + 1 times. At 1 it ends."""
        means = torch.cat(
            [actions, 0 * actions, seen[..., :1] * torch.tensor([1.0, 2.0]).view(2, 1, 1)], 2
        )
        return Forecast(means, torch.full_like(means, -99), 99 * (seen[..., 0] - 0.9).sign())

    policy.model.forward = forecast
    plans = torch.tensor([[0.25, 0.5, 0], [1, 0, 0]]).T.view(3, 1, 2, 1)
    worth = policy.worth(torch.zeros(1, 2), plans)[0]
    assert worth.tolist() == pytest.approx([1.5 * (0.5 * 0.25 + 0.25 * 0.75), 1.5 * 0.5])
    heads, state = policy(torch.zeros(1, 2), torch.zeros(1, 3))
    assert 0.6 < heads["action"].item() < 1 and state.shape == (1, 3)


def option_learner(**algorithm):
    """Each observation is its own feature, so that the heads are tables."""
    more = {"network": {"hidden": [], "normalize_observations": False}}
    settings = tiny("option_critic", "Steady") | more | {"algorithm": {"options": 2} | algorithm}
    actor, learner = actor_and_learner(settings)
    learner.policy.flat.zero_()
    return actor, learner


@pytest.mark.parametrize(("cost", "rises"), [(0, True), (0.9, True), (1.1, False)])
def test_an_option_learns_to_stop_where_it_arrives_and_is_worse_than_the_cost(cost, rises):
    _, learner = option_learner(switch_cost=cost, option_epsilon=1)
    learner.policy.value_head.weight.data.copy_(torch.tensor([[1.0, -1], [-1, 1]]))
    step = {"actions": 0, "option": 0, "rewards": 0.0, "terminated": False, "truncated": False}
    batch = {name: torch.tensor([[value]]) for name, value in step.items()}
    batch["valid"] = batch["chosen"] = torch.tensor([[True]])
    learner.loss(batch | {"observations": torch.eye(2)[:, None]})[0].backward()
    before, after = learner.policy.stop_head.weight.grad[0]
    assert (before, after < 0) == (0, rises)


def test_options_stop_with_their_chance_in_training_and_at_their_median_otherwise():
    actor, learner = option_learner(option_epsilon=0.5)
    for policy in (actor.policy, learner.policy):
        policy.flat.zero_()
        policy.stop_head.bias.data.fill_(torch.tensor(0.2).logit())

    def play(policy, envs):
        state, heads = None, []
        for _ in range(12):
            found, state = policy(torch.ones(envs, 2), state)
            heads.append(found)
        return (
            torch.stack([each[name] for each in heads]).float() for name in ("chosen", "option")
        )

    chosen, options = play(actor.policy, 4000)
    assert chosen.mean(1).tolist() == pytest.approx([1] + [0.2] * 11, abs=0.025)
    assert options.mean().item() == pytest.approx(0.25, abs=0.02)
    assert next(play(learner.policy, 1))[:, 0].tolist() == [1, 0, 0, 0] * 3


@pytest.mark.parametrize(("env", "score"), [("Masked", 7.5), ("Thirteen", 0)])
def test_options_learn_report_their_use_and_are_exported(env, score):
    run = train("run", tiny("option_critic", env, 5000))
    assert troupe.evaluate(run.path, 100).mean == pytest.approx(score, abs=1.5)
    assert sum(run.metrics[f"option_{k}_share"] for k in range(4)) == pytest.approx(1)
    assert 1 < run.metrics["option_length"] <= 4.5
    troupe.export(run.path, "policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), troupe.load_policy(run.path)
    given = {"mask": np.ones((1, 3), bool)} if env == "Masked" else {}
    given |= {"obs": np.ones((1, 2), "f"), "state": np.zeros((1, 5), "f")}
    for _ in range(3):
        action, given["state"] = session.run(["action", "next_state"], given)
        assert action[0] == pytest.approx(
            policy.act(np.ones(2), [1] * 3 if "mask" in given else None)
        )
    assert given["state"] == pytest.approx(policy._agent.state.numpy(), abs=1e-4)
