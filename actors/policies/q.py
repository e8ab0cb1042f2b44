"""A policy whose action outputs are Q values, one for each combination of choices."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

from numpy.typing import NDArray
from torch import Tensor, nn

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
        self.value_head = nn.Linear(self.width, 1) if self.spec.dueling else None

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        q_values = self.action_head(features)
        if self.value_head:
            q_values = dueling(self.value_head(features), q_values)
        q_values = masked(q_values, masks)
        return {"action": q_values} | ({"value": q_values.amax(-1)} if "value" in want else {})

    def numpy_action(self, lift: Callable[[nn.Module], Any]) -> Callable[[NDArray], NDArray]:
        if not self.value_head:
            return lift(self.action_head)
        values, advantages = lift(self.value_head), lift(self.action_head)
        return lambda features: dueling(values(features), advantages(features))
