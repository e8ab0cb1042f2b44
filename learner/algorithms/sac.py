"""SAC (Haarnoja et al. 2018): maximise Q plus entropy, at a temperature that is learned."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from actors.networks.flat_module import FlatModule
from actors.policies.continuous import SquashedGaussianPolicy
from actors.settings import Auto, NonNegative, Positive
from learner.base.twin_critics import TwinCriticActor, TwinCriticLearner, TwinCriticSettings
from learner.batches import Batch
from learner.protocol import Algorithm
from learner.training.settings import GradientSettings
from learner.training.trainer import Trainer


class SACSettings(TwinCriticSettings):
    head: ClassVar = "squashed_gaussian"
    fixed_on_resume: ClassVar = (*TwinCriticSettings.fixed_on_resume, "temperature")

    temperature: Positive = 0.01
    temperature_lr: NonNegative = 0.01
    target_entropy: float | Auto = "auto"

    def unused_keys(self) -> dict[str, str]:
        needed = "an algorithm.temperature_lr above 0"
        return super().unused_keys() | ({} if self.temperature_lr else {"target_entropy": needed})


class Temperature(FlatModule):
    def __init__(self, first: float, device: torch.device) -> None:
        super().__init__()
        self.logarithm = nn.Parameter(torch.tensor([math.log(first)]))
        self.flatten_weights(device)


class SACLearner(TwinCriticLearner[SACSettings, SquashedGaussianPolicy]):
    def make_trainers(self, graphs: bool) -> dict[str, Trainer]:
        settings = self.settings
        self.temperature = Temperature(settings.temperature, self.policy.flat.device)
        self.networks["temperature"] = self.temperature
        # It is there even if it is never stepped, since a resume may change that.
        descent = GradientSettings(name="", lr=settings.temperature_lr or 1.0, momentum=0.5)
        trainer = Trainer(self.temperature, descent, self.temperature_loss, graphs)
        return super().make_trainers(graphs) | {"temperature": trainer}

    @property
    def target_entropy(self) -> float:
        """Like the log-probabilities, it is of actions whose bounded axes run from -1 to 1."""
        given = self.settings.target_entropy
        return -self.policy.actions.size if given == "auto" else given

    def next_values(self, inputs: Tensor, noise: Tensor) -> Tensor:
        actions, log_probs = self.policy.draw(self.policy.outputs(inputs), noise)
        return self.lower_q(self.target, inputs, actions) - self.temperature.flat.exp() * log_probs

    def after_policy_step(self, metrics: Batch) -> None:
        if self.settings.temperature_lr:
            self.trainers["temperature"].train({"entropy": metrics["entropy"][None]}, 0)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, inputs = self.policy, self.inputs(batch["observations"])
        actions, log_probs = policy.draw(outputs := policy.outputs(inputs), batch["noise"])
        temperature, entropy = self.temperature.flat[0].exp(), -log_probs.mean()
        loss = -(self.lower_q(policy, inputs, actions).mean() + temperature * entropy)
        reported = temperature * policy.reward_scale.unit
        metrics = {"policy_loss": loss, "entropy": entropy, "temperature": reported}
        return loss + policy.squash.saturation(outputs[:, : policy.actions.size]), metrics

    def temperature_loss(self, batch: Batch) -> tuple[None, Batch]:
        """The loss is log alpha times this gap, which therefore is its gradient."""
        self.trainers["temperature"].optimizer.gradient.add_(batch["entropy"] - self.target_entropy)
        return None, {}


ALGORITHM = Algorithm(SACSettings, TwinCriticActor, SACLearner)
