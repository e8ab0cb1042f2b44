"""A policy that follows one of several options until that one stops."""

import math
from collections.abc import Collection
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import ACTION_AND_VALUE, Heads
from actors.spaces.actions import masked


class OptionPolicy(ActorCriticPolicy):
    """Its state is the present option, one-hot, and the hazard of stopping that it can still bear.

    An exponentially distributed allowance stops an option just as a draw at every step would.
    Outside training it is the median, and the best option comes next, so that acting is a function.
    """

    gains: ClassVar = ActorCriticPolicy.gains | {"stop_head": 0.01}
    exploring: tuple[torch.Generator, float] | None = None  # With the chance of a random option

    @property
    def outputs_per_action(self) -> int:  # type: ignore[override]
        return self.spec.options["count"]

    def add_heads(self) -> None:
        super().add_heads()
        count = self.outputs_per_action
        self.value_head, self.stop_head = nn.Linear(self.width, count), nn.Linear(self.width, count)
        self.state_size = count + 1

    def of_all_options(self, inputs: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Their action outputs [B, K, A], values [B, K], and logits of stopping here [B, K]."""
        assert self.value_head
        features = self.through(self.torso, inputs := self.normalizer(inputs, self.torso_dtype))
        outputs = self.action_head(features).unflatten(1, (self.outputs_per_action, -1))
        judged = features if self.value_torso is None else self.through(self.value_torso, inputs)
        outputs = masked(outputs, None if masks is None else masks[:, None])
        return outputs, self.value_head(judged), self.stop_head(features)

    def from_inputs(
        self,
        inputs: Tensor,
        masks: Tensor | None,
        state: Tensor | None = None,
        first: Tensor | None = None,
        want: Collection[str] = ACTION_AND_VALUE,
    ) -> tuple[Heads, Tensor | None]:
        """One step. It also gives the "option", and whether that has just been "chosen"."""
        outputs, values, stop_logits = self.of_all_options(inputs, masks)
        state = values.new_zeros(values.shape[0], self.state_size) if state is None else state
        present, allowance = state[:, :-1], state[:, -1]
        allowance = allowance - (present * functional.softplus(stop_logits)).sum(1)
        following, fresh = values.argmax(1), torch.full_like(allowance, math.log(2))
        if self.exploring:
            draws = torch.rand(3, len(fresh), generator=self.exploring[0]).to(fresh.device)
            random = (draws[0] * values.shape[1]).long()
            following, fresh = (
                following.where(draws[1] >= self.exploring[1], random),
                -(-draws[2]).log1p(),
            )
        chosen = allowance <= 0
        option = following.where(chosen, present.argmax(1))
        present = functional.one_hot(option, values.shape[1]).float()
        heads = {"action": (outputs * present[..., None]).sum(1), "value": values.amax(1)}
        state = torch.cat([present, fresh.where(chosen, allowance)[:, None]], 1)
        return heads | {"option": option, "chosen": chosen}, state
