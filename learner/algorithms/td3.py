"""TD3 (Fujimoto et al. 2018): a deterministic policy that follows the gradient of its critics."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from actors.policies.continuous import DeterministicPolicy
from actors.settings import NonNegative
from learner.base.twin_critics import TwinCriticActor, TwinCriticLearner, TwinCriticSettings
from learner.batches import Batch
from learner.protocol import Algorithm


class TD3Settings(TwinCriticSettings):
    head: ClassVar = "deterministic"

    action_noise: NonNegative = 0.2
    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5

    def unused_keys(self) -> dict[str, str]:
        needed = "an algorithm.target_noise above 0"
        return super().unused_keys() | ({} if self.target_noise else {"target_noise_clip": needed})


class TD3Actor(TwinCriticActor):
    def choose(self, outputs: NDArray) -> NDArray:
        noise = self.settings.action_noise * self.rng.standard_normal(outputs.shape, np.float32)
        return (self.policy.greedy(outputs) + noise).clip(*self.policy.actions.limits)


class TD3Learner(TwinCriticLearner[TD3Settings, DeterministicPolicy]):
    def next_values(self, inputs: Tensor, noise: Tensor) -> Tensor:
        target, most = self.target, self.settings.target_noise_clip
        smoothing = (self.settings.target_noise * noise).clamp_(-most, most)
        actions = target.best(target.outputs(inputs)) + smoothing
        return self.lower_q(target, inputs, actions.clamp_(target.squash.lows, target.squash.highs))

    def after_policy_step(self, metrics: Batch) -> None:
        kept = (1 - self.settings.tau) ** self.settings.policy_every
        self.target.flat.lerp_(self.policy.flat, 1 - kept)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, inputs = self.policy, self.inputs(batch["observations"])
        outputs = policy.outputs(inputs)
        loss = -self.lower_q(policy, inputs, policy.best(outputs)).mean()
        return loss + policy.squash.saturation(outputs), {"policy_loss": loss}


ALGORITHM = Algorithm(TD3Settings, TD3Actor, TD3Learner)
