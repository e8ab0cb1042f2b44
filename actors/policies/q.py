"""The policies whose action outputs are Q values, one for each combination of choices."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.networks.rescaling import unscale
from actors.policies.base import Heads, Policy
from actors.spaces.actions import masked


def dueling[T: (Tensor, NDArray)](values: T, advantages: T) -> T:
    """Wang et al. (2016): what all actions share is learned from every step."""
    return values + advantages - advantages.sum(-1)[..., None] / advantages.shape[-1]


class QPolicy(Policy):
    gains: ClassVar = Policy.gains | {"action_head": 0.1}
    has_joint_actions = has_value = True

    @property
    def has_layer_norm(self) -> bool:  # type: ignore[override]
        return self.spec.layer_norm

    def add_heads(self) -> None:
        outputs = self.outputs_per_action
        self.value_head = nn.Linear(self.width, outputs) if self.spec.dueling else None

    def estimates(self, features: Tensor) -> Heads:
        """The Q values as "action", before masking, and whatever they are made from."""
        q_values = self.action_head(features)
        if self.value_head:
            q_values = dueling(self.value_head(features), q_values)
        return {"action": q_values}

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        heads = self.estimates(features)
        heads["action"] = q_values = masked(heads["action"], masks)
        return heads | ({"value": q_values.amax(-1)} if "value" in want else {})

    def numpy_action(self, lift: Callable[[nn.Module], Any]) -> Callable[[NDArray], NDArray]:
        if not self.value_head:
            return lift(self.action_head)
        values, advantages = lift(self.value_head), lift(self.action_head)
        return lambda features: dueling(values(features), advantages(features))


class RescaledQPolicy(QPolicy):
    """Its layers give "rescaled" Q values [B, A], in which large ones are compressed."""

    def estimates(self, features: Tensor) -> Heads:
        rescaled = super().estimates(features)["action"]
        return {"rescaled": rescaled, "action": unscale(rescaled.detach())}


class DistributionalQPolicy(QPolicy):
    """Q values are the means of a "distribution" [B, N, A] of returns.

    That holds N quantiles, or with a `value_range`, the log-probabilities of N evenly spaced atoms.
    """

    atoms: Tensor | None

    @property
    def outputs_per_action(self) -> int:  # type: ignore[override]
        return self.spec.options["atoms"]

    def add_heads(self) -> None:
        super().add_heads()
        bounds = self.spec.options["value_range"]
        atoms = torch.linspace(bounds[0], bounds[1], self.outputs_per_action) if bounds else None
        self.register_buffer("atoms", atoms, persistent=False)

    def estimates(self, features: Tensor) -> Heads:
        outputs = self.action_head(features).unflatten(1, (self.outputs_per_action, -1))
        if self.value_head:
            outputs = dueling(self.value_head(features)[..., None], outputs)
        if self.atoms is None:
            return {"distribution": outputs, "action": outputs.detach().mean(1)}
        log_probs = outputs.log_softmax(1)
        return {"distribution": log_probs, "action": self.atoms @ log_probs.detach().exp()}
