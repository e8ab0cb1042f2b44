"""Rainbow's two kinds of distribution, and Munchausen's targets."""

import math

import numpy as np
import pytest
import torch
from helpers import tiny, train

import troupe
from learner.losses import quantile_losses

ATOMS = {"atoms": 3, "value_range": [-1, 1]}


def step(reward, discount=0.0, action=0):
    numbers = {"returns": reward, "discounts": discount, "weights": 1.0}
    batch = {name: torch.tensor([float(value)]) for name, value in numbers.items()}
    seen = torch.ones(1, 2)
    return batch | {
        "observations": seen,
        "next_observations": seen,
        "actions": torch.tensor([[action]]),
    }


@pytest.mark.parametrize(
    ("reward", "shares"), [(0, [0, 1, 0]), (0.25, [0, 0.75, 0.25]), (5, [0, 0, 1])]
)
def test_a_terminal_reward_is_shared_between_its_nearest_atoms(wired, reward, shares):
    algorithm = ATOMS | {"munchausen": 0, "dueling": False}
    learner = wired(tiny("rainbow", "Steady") | {"algorithm": algorithm})[1]
    learner.policy.flat.zero_()
    learner.loss(step(reward))[0].backward()
    pulls = learner.policy.action_head.bias.grad.view(3, 2)[:, 0]
    assert (1 / 3 - pulls).tolist() == pytest.approx(shares, abs=1e-6)


@pytest.mark.parametrize("clip", [None, 0.3, 1.0])
def test_the_quantile_loss_and_its_gradient_match_the_papers_formula(clip):
    quantiles, targets = torch.randn(2, 4, 5, generator=torch.manual_seed(0))
    errors = targets[:, None] - quantiles.requires_grad_()[..., None]
    huber = torch.nn.functional.smooth_l1_loss(errors, 0 * errors, reduction="none", beta=clip or 0)
    shares = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])[:, None]
    naive = ((shares - (errors < 0).float()).abs() * huber).mean((1, 2))
    both = quantile_losses(quantiles, targets, clip), naive
    torch.testing.assert_close(*both)
    torch.testing.assert_close(
        *(torch.autograd.grad(each @ torch.arange(4.0), quantiles) for each in both)
    )


@pytest.mark.parametrize(("action", "gap"), [(0, 0.4), (1, 0.4), (1, 9.0)])
def test_munchausens_target_adds_the_log_policy_and_takes_a_soft_maximum(wired, action, gap):
    algorithm = {"atoms": 2, "dueling": False, "munchausen_temperature": 0.5}
    learner = wired(tiny("rainbow", "Steady") | {"algorithm": algorithm})[1]
    for network, quantiles in ((learner.policy, [gap, 0, gap, 0]), (learner.target, [1, 0, 3, 2])):
        network.flat.zero_()
        network.action_head.bias.data.copy_(torch.tensor(quantiles))
    _, means = learner.target_distribution(step(1, 0.9, action), torch.tensor([[gap, 0]]))
    log_chance = (gap, 0)[action] / 0.5 - math.log(math.exp(gap / 0.5) + 1)
    soft_maximum = 0.5 * math.log(math.exp(2 / 0.5) + math.exp(1 / 0.5))
    assert means.item() == pytest.approx(1 + 0.9 * max(-1, 0.5 * log_chance) + 0.9 * soft_maximum)


@pytest.mark.parametrize("more", [{}, {"value_range": [-2, 8]}], ids=["quantiles", "atoms"])
def test_a_rare_jackpot_counts_at_its_mean(more):
    algorithm = more | {"epsilon_base": 1, "lr_decay_steps": 4000, "lr": 0.01}
    run = train("run", tiny("rainbow", "Gamble", 5000, length=1), {"algorithm": algorithm})
    policy = troupe.load_policy(run.path)
    assert (policy.act(np.ones(2)), policy.value(np.ones(2))) == (1, pytest.approx(1.4, abs=0.15))
