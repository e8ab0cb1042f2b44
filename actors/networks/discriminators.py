"""The networks that tell an expert's steps from a learner's. They take normalised observations."""

import torch
from torch import Tensor, nn

from actors.networks.flat_module import FlatModule
from actors.networks.torsos import dense_layers

_ABSORBING_GAIN = 10.0  # A lone weight would move far more slowly than a network's output.


class Scorer(nn.Module):
    """One number for each observation, and any action vector."""

    def __init__(self, torso: nn.Module, width: int, hidden: list[int]) -> None:
        super().__init__()
        self.encoder, widths = torso, [width, *hidden]
        self.layers = nn.Sequential(
            *dense_layers(widths, False, "relu", False), nn.Linear(widths[-1], 1)
        )

    def forward(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(inputs)
        return self.layers(features if actions is None else torch.cat([features, actions], 1))[:, 0]


class Discriminator(FlatModule):
    """After a termination, an episode stays in an absorbing state, which has a logit of its own."""

    def __init__(self, reward: Scorer, potential: Scorer | None = None) -> None:
        super().__init__()
        self.reward, self.potential = reward, potential
        self.absorbing = nn.Parameter(torch.zeros(2))

    @property
    def absorbing_logit(self) -> Tensor:
        return _ABSORBING_GAIN * self.absorbing[0]

    @property
    def absorbing_potential(self) -> Tensor:
        return _ABSORBING_GAIN * self.absorbing[1]
