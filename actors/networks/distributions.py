"""The log-probabilities of actions and the entropy, [...], from a network's outputs [..., A]."""

import math

import torch
from torch import Tensor

from actors.spaces.actions import ActionCodec


def categorical(logits: Tensor, actions: Tensor, codec: ActionCodec) -> tuple[Tensor, Tensor]:
    """The axes of a MultiDiscrete action are independent."""
    # Torch's softmax is faster along a leading axis than along a short last one.
    log_probs = codec.by_axis(logits).movedim(-1, 0).contiguous().log_softmax(0)
    taken, entropy = log_probs.gather(0, actions[None])[0], -(log_probs.exp() * log_probs)
    return (taken.sum(-1), entropy.sum((0, -1))) if codec.is_grouped else (taken, entropy.sum(0))


def gaussian(means: Tensor, actions: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    log_normalizer = (log_std + 0.5 * math.log(2 * math.pi)).sum()
    distances = ((actions - means) / log_std.exp()).square().sum(-1)
    entropy = log_normalizer + 0.5 * len(log_std)
    return -0.5 * distances - log_normalizer, entropy.expand(distances.shape)


def clipped_gaussian(means: Tensor, actions: Tensor, log_std: Tensor, codec: ActionCodec) -> Tensor:
    """The log-probability of an action as the env gets it. A bound has all the mass beyond it."""
    lows, highs = (torch.as_tensor(each, device=means.device) for each in codec.limits)
    deviations = (actions.clamp(lows, highs) - means) / log_std.exp()
    inside = -0.5 * deviations.square() - log_std - 0.5 * math.log(2 * math.pi)
    beyond = torch.special.log_ndtr(deviations.where(actions <= lows, -deviations))
    return inside.where((lows < actions) & (actions < highs), beyond).sum(-1)
