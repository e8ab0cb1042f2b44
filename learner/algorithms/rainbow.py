"""Rainbow, as in Beyond The Rainbow (Clark et al. 2024): Ape-X that learns a return's distribution.

Its targets are Munchausen's (Vieillard et al. 2020), which widen the gap between actions.
"""

from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from actors.policies.base import ACTION
from actors.policies.q import DistributionalQPolicy
from actors.rollouts.writers import LEAST_PRIORITY
from actors.settings import Count, Positive, Share
from learner.algorithms.apex import ApexSettings
from learner.algorithms.dqn import DQNActor, DQNLearner
from learner.base.settings import Alpha
from learner.batches import Batch
from learner.losses import projected, quantile_losses
from learner.protocol import Algorithm

_LEAST_BONUS = -1.0


class RainbowSettings(ApexSettings):
    head: ClassVar = "distributional_q"
    fixed_on_resume: ClassVar = (*ApexSettings.fixed_on_resume, "atoms", "value_range")
    image_defaults: ClassVar = ApexSettings.image_defaults | {"samples_per_insert": 6.0}
    atari_defaults: ClassVar = {"munchausen_temperature": 0.03, "error_clip": 1.0}

    atoms: Annotated[Count, Field(ge=2, le=1024)] = 32
    value_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    munchausen: Share = 0.9
    munchausen_temperature: Positive = 0.003
    double_q: bool = False
    error_clip: Positive | None = 0.03
    priority_alpha: Alpha = 0.2

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("algorithm.value_range should be [lowest, highest]. Correct it.")
        return self

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.value_range:
            unused["error_clip"] = "quantiles, by algorithm.value_range=null"
        if self.munchausen:
            return unused | {"double_q": "algorithm.munchausen=0"}
        return unused | {"munchausen_temperature": "an algorithm.munchausen above 0"}

    def policy_options(self) -> dict[str, Any]:
        options = {"atoms": self.atoms, "value_range": self.value_range}
        return super().policy_options() | {"options": options}


class RainbowLearner(DQNLearner):
    settings: RainbowSettings
    policy: DistributionalQPolicy

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        heads, actions = self.policy(batch["observations"], want=ACTION)[0], batch["actions"]
        taken = heads["distribution"].take_along_dim(actions[..., None], 2)[..., 0]
        targets, means = self.target_distribution(batch, heads["action"])
        if self.policy.atoms is None:
            losses = quantile_losses(taken, targets, self.settings.error_clip)
        else:
            losses = -(targets * taken).sum(1)
        loss, q_values = (
            (batch["weights"] * losses).mean(),
            heads["action"].gather(1, actions)[:, 0],
        )
        return loss, {
            "value_loss": loss,
            "q_mean": q_values.mean() * self.policy.reward_scale.unit,
            "priorities": (means - q_values).abs() + LEAST_PRIORITY,
        }

    @torch.no_grad()
    def target_distribution(self, batch: Batch, q_values: Tensor) -> tuple[Tensor, Tensor]:
        """Quantiles or the chances of atoms [B, N], and their means, given the policy's Q."""
        settings, policy, following = self.settings, self.policy, batch["next_observations"]
        heads, _ = (self.target if settings.target_every else policy)(following, want=ACTION)
        returns, discounts = batch["returns"] / policy.reward_scale.unit, batch["discounts"]
        if settings.munchausen:
            temperature = settings.munchausen_temperature
            log_chances = (q_values / temperature).log_softmax(1).gather(1, batch["actions"])[:, 0]
            bonus = settings.munchausen * (temperature * log_chances).clamp(min=_LEAST_BONUS)
            chances = (heads["action"] / temperature).softmax(1)
            entropy = torch.special.entr(chances).sum(1)
            returns = returns + bonus + discounts * temperature * entropy
        else:
            is_double = settings.double_q and settings.target_every
            best = (policy(following, want=ACTION)[0] if is_double else heads)["action"].argmax(1)
            chances = torch.zeros_like(q_values).scatter_(1, best[:, None], 1.0)
        returns, discounts, atoms = returns[:, None], discounts[:, None], policy.atoms
        if atoms is None:
            quantiles = returns + discounts * (heads["distribution"] * chances[:, None]).sum(2)
            return quantiles, quantiles.mean(1)
        future = (heads["distribution"].exp() * chances[:, None]).sum(2)
        shares = projected(returns + discounts * atoms, future, atoms)
        return shares, shares @ atoms


ALGORITHM = Algorithm(RainbowSettings, DQNActor, RainbowLearner)
