"""PPO's early end of an update, and how much of the returns a critic explains."""

import pytest
import torch
from helpers import tiny, train

from learner.algorithms.ppo import PPOLearner
from learner.losses import explained_variance


def test_explained_variance_is_that_of_the_valid_steps():
    generator = torch.manual_seed(0)
    values, noise = torch.randn(2, 9, 5, generator=generator)
    targets, valid = 100 + values + 0.5 * noise, torch.rand(9, 5, generator=generator) < 0.7
    expected = 1 - (targets - values)[valid].var() / targets[valid].var()
    found = explained_variance(values, targets.where(valid, torch.inf), valid)
    assert found.item() == pytest.approx(expected.item(), abs=1e-4)
    assert explained_variance(values, torch.ones(9, 5), valid) == 0


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "a2c", "q_actor_critic", "reinforce"])
def test_algorithms_with_a_critic_report_it(algorithm):
    run = train("run", tiny(algorithm, "Steady", 64), {"env.id": "CartPole-v1"})
    assert 0 != run.metrics["explained_variance"] < 1


def test_an_update_ends_at_the_first_minibatch_over_one_and_a_half_times_target_kl(monkeypatch):
    kls, loss = [], PPOLearner.loss

    def recorded(self, batch):
        total, metrics = loss(self, batch)
        kls.append(metrics["approx_kl"].item())
        return total, metrics

    monkeypatch.setattr(PPOLearner, "loss", recorded)
    settings = tiny("ppo", "Steady", 1) | {"env.id": "CartPole-v1", "algorithm.epochs": 10}
    train("free", settings)
    free, kls = kls, []
    run = train("limited", settings, {"algorithm.target_kl": free[4] / 1.5 * 0.99})
    assert len(free) == 10 and max(free[:4]) < 0.99 * free[4]
    assert kls == free[:5] and run.metrics["minibatches"] == 5
