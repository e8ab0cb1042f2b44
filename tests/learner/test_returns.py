import pytest
import torch

from learner.losses import clipped_surrogate_loss, masked_mean, standardize, value_loss
from learner.returns import Outcomes, lambda_advantages, vtrace


def column(*values):
    return torch.tensor(values)[:, None]


def outcomes(rewards, flags):
    """One env; each flag is . for a plain step, T terminated, L time limit, r reset."""
    marks = [column(*(flag == mark for flag in flags)) for mark in "TLr"]
    return Outcomes(column(*rewards), marks[0], marks[1], ~marks[2])


def random_unroll(seed, steps=12, envs=6):
    rng = torch.Generator().manual_seed(seed)
    terminated, truncated = torch.rand(2, steps, envs, generator=rng) < 0.15
    valid = torch.ones(steps, envs, dtype=torch.bool)
    for t in range(1, steps):
        # Some terminations are lost lives, with no reset after them.
        reset = truncated[t - 1] | terminated[t - 1] & (torch.rand(envs, generator=rng) < 0.7)
        valid[t] = ~reset
        terminated[t, reset] = truncated[t, reset] = False
    rewards = torch.randn(steps, envs, generator=rng).where(valid, torch.nan)
    ratios = (2 * torch.rand(steps, envs, generator=rng)).where(valid, torch.nan)
    values = torch.randn(steps + 1, envs, generator=rng)
    values[1:][terminated & ~valid.roll(-1, 0)] = torch.nan
    return Outcomes(rewards, terminated, truncated, valid), values, ratios


def n_step_returns(steps, values, start, b, gamma):
    """The 1-step, 2-step, ... returns, up to the end of the episode or unroll."""
    returns, paid = [], 0.0
    for n, t in enumerate(range(start, len(steps.rewards))):
        paid += gamma**n * steps.rewards[t, b]
        returns.append(
            paid if steps.terminated[t, b] else paid + gamma ** (n + 1) * values[t + 1, b]
        )
        if steps.terminated[t, b] or steps.truncated[t, b]:
            break
    return returns


@pytest.mark.parametrize("lam", [0.0, 0.8, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_lambda_return_is_the_weighted_mean_of_n_step_returns(seed, lam):
    steps, values, _ = random_unroll(seed)
    expected = torch.zeros_like(steps.rewards)
    for t, b in steps.valid.nonzero().tolist():
        *shorter, longest = n_step_returns(steps, values, t, b, 0.9)
        mixed = sum((1 - lam) * lam**n * g for n, g in enumerate(shorter))
        expected[t, b] = mixed + lam ** len(shorter) * longest - values[t, b]
    torch.testing.assert_close(lambda_advantages(steps, values, 0.9, lam), expected)


@pytest.mark.parametrize("seed", range(4))
def test_vtrace_matches_the_papers_sums(seed):
    steps, values, ratios = random_unroll(seed)
    gamma, length = 0.9, len(ratios)

    def target(start, b):
        total, weight = values[start, b].clone(), 1.0
        for t in range(start, length):
            rho = min(1.0, ratios[t, b])
            future = 0.0 if steps.terminated[t, b] else gamma * values[t + 1, b]
            total += weight * rho * (steps.rewards[t, b] + future - values[t, b])
            if steps.terminated[t, b] or steps.truncated[t, b]:
                break
            weight *= gamma * rho
        return total

    expected = torch.zeros(2, *ratios.shape)
    for t, b in steps.valid.nonzero().tolist():
        future = values[t + 1, b] if steps.truncated[t, b] else target(t + 1, b)
        q = steps.rewards[t, b] + (0.0 if steps.terminated[t, b] else gamma * future)
        expected[0, t, b] = target(t, b)
        expected[1, t, b] = min(1.0, ratios[t, b]) * (q - values[t, b])
    torch.testing.assert_close(torch.stack(vtrace(steps, values, ratios, gamma)), expected)


def test_a_truncation_bootstraps_from_the_final_observation():
    steps, values = outcomes([1.0, 0.0], "Lr"), column(0.0, 10.0, 100.0)
    assert lambda_advantages(steps, values, 0.9, 1.0)[0] == 10
    assert vtrace(steps, values, torch.ones(2, 1), 0.9)[0][0] == 10


@pytest.mark.parametrize("later", [40.0, -3.0, 1e30, torch.nan])
def test_the_next_episode_never_reaches_an_advantage(later):
    steps, values = outcomes([0.0] * 5, ".Lr.T"), column(2.0, 2.0, 2.0, later, later, later)
    assert vtrace(steps, values, torch.ones(5, 1), 0.5)[1][1] == -1
    assert lambda_advantages(steps, values, 0.5, 0.95)[1] == -1


def test_vtrace_weighs_by_the_learners_probability_over_the_actors():
    targets, _ = vtrace(outcomes([1.0], "T"), column(0.0, 5.0), column(0.2 / 0.8), 0.9)
    assert targets.item() == 0.25


def test_n_step_returns_stop_at_a_truncation():
    values = column(0.0, 0.0, 8.0, 0.0, 0.0)
    targets = lambda_advantages(outcomes([1.0, 2.0, 0.0, 100.0], ".Lr."), values, 0.5, 1.0)
    assert targets[:2, 0].tolist() == [4, 6]


def test_the_clip_removes_only_gradients_that_would_move_further_away():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    advantages = torch.tensor([1.0, -1.0, 1.0, -1.0, 1.0])
    (5 * clipped_surrogate_loss(ratios, advantages, torch.ones(5, dtype=bool), 0.2)).backward()
    assert ratios.grad.tolist() == pytest.approx([0, 1, -1, 0, -1])


def test_invalid_steps_reach_neither_loss_nor_gradient():
    values, valid = torch.tensor([3.0, 7.0], requires_grad=True), torch.tensor([True, False])
    loss = value_loss(values, torch.tensor([1.0, torch.nan]), valid)
    loss.backward()
    assert (loss.item(), values.grad.tolist()) == (2.0, [2.0, 0.0])
    assert masked_mean(values, torch.zeros(2, dtype=bool)) == 0
    scaled = standardize(torch.tensor([1.0, 99.0, 3.0]), torch.tensor([True, False, True]))
    assert scaled[[0, 2]].tolist() == pytest.approx([-1, 1])
