"""The groups of settings from which algorithms that learn from steps make up their own."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from actors.policies.base import Head
from actors.settings import Count, NonNegative, Positive, Settings, Share
from learner.losses import masked_mean, standardize, value_loss
from learner.protocol import AlgorithmSettings

Momentum = Annotated[Share, Field(lt=1)]
UnrollLength = Annotated[Count, Field(le=100_000)]


def linear_schedule(start: float, end: float, steps: int | None, step: int) -> float:
    """Go from `start` to `end` over `steps` and stay there; without `steps`, stay at `start`."""
    return start if steps is None else start + (end - start) * min(1.0, step / steps)


class RateSettings(AlgorithmSettings):
    gamma: Share = 0.99
    lr: Positive = 1e-3
    lr_decay_steps: Count | None = None
    lr_final_share: Share = 0.1

    @property
    def wants_return_moments(self) -> bool:
        return False

    def unused_keys(self) -> dict[str, str]:
        return {} if self.lr_decay_steps else {"lr_final_share": "algorithm.lr_decay_steps"}

    def lr_at(self, step: int) -> float:
        return linear_schedule(self.lr, self.lr * self.lr_final_share, self.lr_decay_steps, step)


class UnrollingSettings(RateSettings):
    unroll: UnrollLength = 32


class OptimizerSettings(RateSettings):
    momentum: Momentum = 0.9
    muon_lr: NonNegative = 0.0
    muon_decay_steps: Count | None = None
    max_grad_norm: Positive = 0.5
    scale_rewards: bool = True

    @property
    def wants_return_moments(self) -> bool:
        return self.scale_rewards

    def unused_keys(self) -> dict[str, str]:
        muon = {} if self.muon_lr else {"muon_decay_steps": "an algorithm.muon_lr above 0"}
        return super().unused_keys() | muon


class GradientSettings(OptimizerSettings, UnrollingSettings):
    serves_lstm: ClassVar = True


class AnnealedEpsilon(Settings):
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_decay_steps: Count = 50_000

    def epsilon(self, step: int) -> float:
        return linear_schedule(self.epsilon_start, self.epsilon_end, self.epsilon_decay_steps, step)


class PolicyGradientSettings(OptimizerSettings):
    head: ClassVar[Head] = "actor_critic"

    entropy_weight: NonNegative = 0.001
    value_weight: NonNegative = 0.5

    def loss(
        self, policy_loss: Tensor, values: Tensor, targets: Tensor, entropy: Tensor, valid: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The policy's loss plus the critic's, less an entropy bonus; and those three terms."""
        critic_loss, mean_entropy = value_loss(values, targets, valid), masked_mean(entropy, valid)
        total = policy_loss + self.value_weight * critic_loss - self.entropy_weight * mean_entropy
        terms = {"policy_loss": policy_loss, "value_loss": critic_loss, "entropy": mean_entropy}
        return total, terms


class ActorCriticSettings(PolicyGradientSettings, GradientSettings):
    normalize_advantages: bool = True

    def weigh(self, advantages: Tensor, valid: Tensor) -> Tensor:
        """The advantages as the policy's loss takes them."""
        return standardize(advantages, valid) if self.normalize_advantages else advantages
