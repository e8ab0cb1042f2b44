"""Two estimates of Q(s, a) for continuous actions, whose minimum does not overrate an action."""

import math

import torch
from torch import Tensor, nn

from actors.networks.flat_module import FlatModule
from actors.networks.precision import computed_in
from actors.networks.torsos import initialize

# Scaled returns are near 1, and actions differ by a hundredth of that. Without this factor, each
# of Adam's steps would move the values by more.
_VALUE_UNIT = 0.1


class TwinCritics(FlatModule):
    def __init__(
        self,
        torso: nn.Module,
        bodies: list[nn.Module],
        width: int,
        dtype: torch.dtype,
    ) -> None:
        """Both share the `torso`. A body turns its features and an action into `width` more."""
        super().__init__()
        self.torso, self.torso_dtype = torso, dtype
        self.joint_torsos = nn.ModuleList(bodies)
        self.heads = nn.ModuleList(nn.Linear(width, 1) for _ in bodies)

    def initialize(self, generator: torch.Generator, with_torso: bool) -> None:
        for part in (self.torso, self.joint_torsos)[not with_torso :]:
            initialize(part, math.sqrt(2), generator)
        initialize(self.heads, 0.1, generator)
        for body in self.joint_torsos:  # Or the normalised layer would not see an input's size.
            nn.init.normal_(
                body.get_parameter("0.bias"),
                std=0.1,
                generator=generator,
            )

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """The values [2, B] of actions [B, A], given what the torso makes of the observations."""
        joined = torch.cat([features, actions], 1)
        values = [
            head(computed_in(self.torso_dtype, body, joined))
            for body, head in zip(self.joint_torsos, self.heads, strict=True)
        ]
        return _VALUE_UNIT * torch.cat(values, 1).T
