"""Mistakes that other systems have made, each on the smallest input with a known answer."""

import math

import pytest
import torch
from helpers import actor_and_learner, tiny
from odd_envs import odd


@pytest.mark.parametrize(("learner", "actor", "target"), [(0.2, 0.8, 0.25), (0.8, 0.2, 1.0)])
def test_impala_weighs_a_reward_by_the_learners_probability_over_the_actors(learner, actor, target):
    _, impala = actor_and_learner(tiny("impala", "Steady"))
    impala.policy.flat.zero_()  # So the value is 0.
    impala.policy.action_head.bias.data.copy_(torch.tensor([learner, 1 - learner]).log())
    step = {"actions": 0, "rewards": 1.0, "log_probs": math.log(actor)}
    step |= {"terminated": True, "truncated": False, "valid": True}
    batch = {name: torch.tensor([[value]]) for name, value in step.items()}
    _, metrics = impala.loss(batch | {"observations": torch.ones(2, 1, 2)})
    assert metrics["value_loss"].item() == pytest.approx(0.5 * target**2)


def test_an_env_keeps_its_lstm_state_when_its_neighbours_episode_ends():
    def states(lengths):
        more = {"env.index_kwarg": "index", "actors.envs": 2, "network.lstm": True}
        actor, learner = actor_and_learner(odd("ppo", "Uneven", lengths=lengths) | more)
        _, order = next(learner.orders([0]))
        actor.set_params(order.params)
        actor.collect(order.task)
        return actor._agent.state

    # The first env's episode ends two steps before the unroll does.
    ended, unbroken = states([14, 99]), states([99, 99])
    assert torch.equal(ended[1], unbroken[1]) and ended[1].any()
    assert not torch.allclose(ended[0], unbroken[0], atol=1e-3)
