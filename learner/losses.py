"""Losses, as pure functions. Each takes tensors of one shape and leaves out invalid steps."""

import torch
from torch import Tensor

from learner.group import current_group


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return values.where(valid, 0.0).sum() / valid.sum().clamp(min=1)


def batch_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Over the whole batch, also where several learners share it. It is no term for a loss."""
    if (group := current_group()).size == 1:
        return masked_mean(values, valid)
    total, count = group.sum(torch.stack([values.where(valid, 0.0).sum(), valid.sum()]))
    return total / count.clamp(min=1)


def standardize(advantages: Tensor, valid: Tensor) -> Tensor:
    centred = advantages - batch_mean(advantages, valid)
    return centred / (batch_mean(centred.square(), valid).sqrt() + 1e-8)


def value_loss(values: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """Half the mean squared error."""
    return 0.5 * masked_mean((values - targets).where(valid, 0.0).square(), valid)


@torch.no_grad()
def explained_variance(values: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    """1 - Var(targets - values) / Var(targets), or 0 if the targets do not vary. A metric."""
    both = torch.stack([targets - values, targets]).where(valid, torch.nan).flatten(1)
    unexplained, total = (both - both.nanmean(1, keepdim=True)).square().nansum(1).unbind()
    return (1 - unexplained / total).where(total > 1e-10, 0.0)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor, valid: Tensor) -> Tensor:
    return -masked_mean(log_probs * advantages, valid)


def clipped_surrogate_loss(
    ratios: Tensor, advantages: Tensor, valid: Tensor, clip: float
) -> Tensor:
    """Equation 7 of Schulman et al. (2017). `ratios` is the new probability over the old."""
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    return -masked_mean(gains, valid)


def td_loss(errors: Tensor, weights: Tensor, clip: float | None) -> Tensor:
    """Half the weighted mean squared error. No error pulls harder than `clip` (Huber)."""
    pull = errors.clamp(-clip, clip) if clip else errors
    return (weights * pull * (errors - 0.5 * pull)).mean()


def actor_critic_loss(
    value_weight: float,
    entropy_weight: float,
    policy_loss: Tensor,
    values: Tensor,
    targets: Tensor,
    entropy: Tensor,
    valid: Tensor,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The policy's loss plus the critic's, less an entropy bonus; and those three terms."""
    critic_loss, mean_entropy = value_loss(values, targets, valid), masked_mean(entropy, valid)
    total = policy_loss + value_weight * critic_loss - entropy_weight * mean_entropy
    return total, {"policy_loss": policy_loss, "value_loss": critic_loss, "entropy": mean_entropy}


def quantile_losses(quantiles: Tensor, targets: Tensor, clip: float | None) -> Tensor:
    """[B], the quantile Huber loss (Dabney et al. 2018) of quantiles and targets [B, N]."""
    count = quantiles.shape[1]
    shares = (torch.arange(count, device=quantiles.device) + 0.5) / count
    with torch.no_grad():  # The N x N pairs need no graph, since the gradient is their mean pull.
        errors = targets[:, None] - quantiles[..., None]
        pulls = (errors / clip).clamp_(-1, 1) if clip else errors.sign()
        weighted = torch.addcmul(0.5 * pulls, shares[:, None] - 0.5, pulls.abs())
        losses = (weighted * errors.sub_(pulls, alpha=0.5 * (clip or 0))).mean((1, 2))
    return losses - (weighted.mean(2) * (quantiles - quantiles.detach())).mean(1)


def projected(values: Tensor, chances: Tensor, atoms: Tensor) -> Tensor:
    """Share the chance of each value [B, M] between its two nearest atoms [N], giving [B, N]."""
    places = ((values - atoms[0]) / (atoms[1] - atoms[0])).clamp(0, len(atoms) - 1)
    lower = places.floor().clamp(max=len(atoms) - 2)
    upwards = chances * (places - lower)
    shares = chances.new_zeros(len(values), len(atoms)).scatter_add_(1, lower.long() + 1, upwards)
    return shares.scatter_add_(1, lower.long(), chances - upwards)
