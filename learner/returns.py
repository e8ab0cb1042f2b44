"""Returns and advantages, as pure functions of time-major tensors."""

from typing import NamedTuple

import torch
from torch import Tensor


class Outcomes(NamedTuple):
    """What T steps of B envs led to; every tensor is [T, B].

    Steps that are not `valid` only reset an env. They may hold anything, and get a result of 0.
    """

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor


def _td_errors(outcomes: Outcomes, values: Tensor, future: Tensor, gamma: float) -> Tensor:
    # A state cut off by a time limit still has a future, so only termination drops it.
    errors = outcomes.rewards + gamma * future.masked_fill(outcomes.terminated, 0.0) - values
    return errors.where(outcomes.valid, 0.0)


def _continuing(outcomes: Outcomes) -> Tensor:
    return outcomes.valid & ~(outcomes.terminated | outcomes.truncated)


def _sum_backwards(errors: Tensor, carry: Tensor) -> Tensor:
    """x[t] = errors[t] + carry[t] * x[t + 1], in log2(T) rounds that each double the reach."""
    reach = 1
    while reach < len(errors):
        near = carry[:-reach]
        errors[:-reach] += (near * errors[reach:]).masked_fill_(near == 0, 0.0)
        carry[:-reach] = near * carry[reach:]
        reach *= 2
    return errors


@torch.no_grad()
def lambda_advantages(outcomes: Outcomes, values: Tensor, gamma: float, lam: float) -> Tensor:
    """The lambda-return less the value, [T, B], from `values` [T + 1, B].

    This is GAE (Schulman et al. 2016). With `lam` 1 it is the n-step advantage, and with max Q
    as the values, adding them back gives the target of Q(lambda) (Peng and Williams 1996).
    """
    errors = _td_errors(outcomes, values[:-1], values[1:], gamma)
    return _sum_backwards(errors, gamma * lam * _continuing(outcomes))


@torch.no_grad()
def vtrace(
    outcomes: Outcomes, values: Tensor, ratios: Tensor, gamma: float, lam: float = 1.0
) -> tuple[Tensor, Tensor]:
    """V-trace's value targets and policy advantages (Espeholt et al. 2018), both [T, B].

    `values` is [T + 1, B]. `ratios` [T, B] is the learner's probability of each action over the
    actor's; both of the paper's clips are at 1.
    """
    clipped = ratios.clamp(max=1.0).where(outcomes.valid, 0.0)
    errors = _td_errors(outcomes, values[:-1], values[1:], gamma)
    carry = gamma * lam * clipped * _continuing(outcomes)
    # With equal clips, the advantage rho * (r + gamma * v_next - V) is the correction v - V itself.
    corrections = _sum_backwards(clipped * errors, carry)
    return (values[:-1] + corrections).where(outcomes.valid, 0.0), corrections


@torch.no_grad()
def n_step_returns(outcomes: Outcomes, next_values: Tensor, gamma: float, n: int) -> Tensor:
    """[T, B], from the values [T, B] after each step. They are shorter near the last row."""
    goes_on, future = _continuing(outcomes)[:-1], next_values
    for _ in range(n):
        returns = outcomes.rewards + gamma * future.masked_fill(outcomes.terminated, 0.0)
        future = torch.cat([returns[1:].where(goes_on, next_values[:-1]), next_values[-1:]])
    return returns
