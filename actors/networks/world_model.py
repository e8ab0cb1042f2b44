"""An ensemble of networks that each foresee what a step will lead to."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_LOG_STDS = -7.0, 1.0
_CHANGE_UNIT = 0.3  # A step changes a normalised observation by far less than 1.


class Forecast(NamedTuple):
    """Each is [E, B, ...]. The first two have the change of every feature, and then the reward."""

    means: Tensor
    log_stds: Tensor
    end_logits: Tensor  # Of a termination


class WorldModel(nn.Module):
    def __init__(self, members: int, features: int, actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.outcomes = features + 1
        sizes = list(pairwise([features + actions, *hidden, 2 * self.outcomes + 1]))
        self.weights = nn.ParameterList(torch.zeros(members, *size) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, outputs) for _, outputs in sizes)

    @torch.no_grad()
    def initialize(self, generator: torch.Generator) -> None:
        for weight in self.weights:
            weight.normal_(std=1 / math.sqrt(weight.shape[1]), generator=generator)
        self.weights[-1].mul_(0.1)
        self.biases[-1][..., -1] = -5.0  # Few steps end an episode.

    def forward(self, inputs: Tensor, actions: Tensor) -> Forecast:
        """Member e takes row e of normalised observations and actions [E, B, ...]."""
        x = torch.cat([inputs, actions], 2)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, functional.silu(x) if depth else x, weight)
        means, log_stds, ends = x.split([self.outcomes, self.outcomes, 1], 2)
        return Forecast(_CHANGE_UNIT * means, (log_stds - 1).clamp(*_LOG_STDS), ends[..., 0])
