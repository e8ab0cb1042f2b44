"""A box of beads for each situation, with a colour for each action (Michie 1963)."""

from collections.abc import Collection
from typing import ClassVar

import torch
from torch import Tensor, nn

from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Heads
from actors.spaces.actions import masked

SHELF = 8  # A situation's box is one of so many, on the shelf that its hash gives.
MOST_EDGES = 15
_PRIME, _LEVELS = (1 << 45) - 55, 256


class BoxesPolicy(ActorCriticPolicy):
    """It draws actions in proportion to their beads, and evenly where it has no box.

    A game's situation is its exact observation. In an env, each feature is cut at its `edges`.
    """

    gains: ClassVar = {}
    has_joint_actions = True
    keys: Tensor
    edges: Tensor
    multipliers: Tensor

    def new_torso(self, seed: int = 0) -> tuple[nn.Sequential, int]:
        return nn.Sequential(), self.observations.shape[0]

    def add_heads(self) -> None:
        del self.action_head
        shelves = -(-self.spec.options["boxes"] // SHELF)
        self.beads = nn.Parameter(torch.zeros(shelves, SHELF, self.actions.size), False)
        self.register_buffer("keys", torch.full((shelves, SHELF), -1))
        edges = torch.full((self.width, 0 if self.spec.game else MOST_EDGES), torch.inf)
        self.register_buffer("edges", edges)
        generator = torch.Generator().manual_seed(0)
        self.register_buffer(
            "multipliers", torch.randint(_PRIME, [self.width], generator=generator)
        )

    def keys_of(self, inputs: Tensor) -> Tensor:
        if self.spec.game:
            levels = (inputs * _LEVELS).round().long()
        else:
            levels = (inputs[..., None] > self.edges).sum(-1)
        return (levels * self.multipliers).sum(-1) % _PRIME

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        keys = self.keys_of(inputs)
        shelves = keys % len(self.keys)
        beads = (self.beads[shelves] * (self.keys[shelves] == keys[:, None])[..., None]).sum(1)
        return {"action": masked((beads + 1e-6).log(), masks)}

    def published(self, weights: bool = True) -> dict[str, Tensor]:
        return super().published(weights) | {"keys": self.keys, "edges": self.edges}
