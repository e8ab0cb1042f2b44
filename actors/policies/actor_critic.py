"""A categorical or Gaussian policy, with a critic of state values, of Q values, or none."""

from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.networks import distributions
from actors.policies.base import Heads, Policy
from actors.spaces.actions import masked


class ActorCriticPolicy(Policy):
    """A Q critic adds the head "advantages" [B, A], which is Q - V."""

    is_stochastic = True

    @property
    def has_joint_actions(self) -> bool:  # type: ignore[override]
        return self.spec.critic == "q"

    def add_heads(self) -> None:
        spec, size = self.spec, self.actions.size
        self.has_value = spec.critic != "none"
        self.value_head = nn.Linear(self.width, 1) if self.has_value else None
        self.advantage_head = nn.Linear(self.width, size) if spec.critic == "q" else None
        # A small network learns better if the critic cannot disturb the actor's features.
        is_apart = self.has_value and spec.network == "mlp" and not self.lstm
        self.value_torso = self.new_torso()[0] if is_apart else None
        if not self.actions.is_discrete:
            self.log_std = nn.Parameter(torch.full((size,), float(spec.log_std_init)))

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        heads = {"action": masked(self.action_head(features), masks)}
        if self.value_head is None or "value" not in want:
            return heads
        if self.value_torso is not None:
            features = self.through(self.value_torso, inputs)
        if self.advantage_head:  # Centred under the policy, so that V is the policy's mean of Q
            advantages = self.advantage_head(features)
            chances = heads["action"].detach().softmax(-1)
            heads["advantages"] = advantages - (chances * advantages).sum(-1, keepdim=True)
        return heads | {"value": self.value_head(features).squeeze(-1)}

    def sample(self, outputs: NDArray, rng: np.random.Generator) -> NDArray:
        if self.actions.is_discrete:
            return self.actions.greedy(outputs + rng.gumbel(size=outputs.shape))
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + noise * np.exp(self.log_std.numpy(force=True))

    def log_probs_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        if self.actions.is_discrete:
            return distributions.categorical(outputs, actions, self.actions)
        return distributions.gaussian(outputs, actions, self.log_std)
