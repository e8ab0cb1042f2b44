"""What GAIL and AIRL share: a discriminator that is trained on each batch, and then rewards it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actors.datasets.episodes import Dataset
from actors.networks.discriminators import Discriminator, Scorer
from actors.networks.torsos import make_torso, min_side
from actors.policies.base import Policy
from learner.addons.addon import Addon
from learner.addons.cloning import cloning_loss, keep_spread
from learner.batches import Batch, minibatches
from learner.checkpoints import State
from learner.losses import batch_mean, masked_mean
from learner.sources.dataset import DatasetSampler
from learner.training.settings import linear_schedule

_MINIBATCH = 256


def new_scorer(policy: Policy, hidden: list[int], with_actions: bool) -> Scorer:
    """On images it has convolutions like the policy's."""
    spec, codec = policy.spec, policy.observations
    name = spec.network if min_side(spec.network) else "mlp"
    torso, width = make_torso(name, codec, [], False, spec.max_pixels)
    return Scorer(torso, width + with_actions * policy.actions.size, hidden)


class Adversary(Addon):
    """A subclass gives the logit that a step is the expert's, and the reward for a logit."""

    network: Discriminator

    def __init__(
        self, settings: Any, dataset: Dataset, policy: Policy, rng: np.random.Generator, seed: int
    ) -> None:
        self.settings, self._draws = settings, 0
        self._expert = DatasetSampler(dataset, policy, seed)
        super().__init__(
            self.new_network(settings, policy), policy, rng, lr=settings.discriminator_lr
        )
        for layer in self.network.modules():
            if isinstance(layer, nn.Linear) and layer.out_features == 1:
                layer.weight.data.mul_(0.1)

    @staticmethod
    def new_network(settings: Any, policy: Policy) -> Discriminator:
        raise NotImplementedError

    def logits(self, steps: Batch) -> tuple[Tensor, list[Tensor]]:
        """And each network's own outputs. `steps` has what `read` adds."""
        raise NotImplementedError

    def reward(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def read(self, steps: Batch) -> Batch:
        """Add the networks' "inputs" and action "vectors", in one way for expert and learner."""
        inputs, vectors = (
            self.policy.inputs(steps["observations"]),
            self.policy.actions.vectors(steps["actions"]),
        )
        return steps | {"inputs": inputs, "vectors": vectors}

    @torch.no_grad()
    def rewards(self, steps: Batch) -> Tensor:
        """A terminal step also earns all that the absorbing state will."""
        gamma = self.settings.gamma
        ever_after = gamma / (1 - gamma) * self.reward(self.network.absorbing_logit)
        return self.reward(self.logits(self.read(steps))[0]) + steps["terminated"] * ever_after

    def see(self, batch: Batch) -> dict[str, Any]:
        # In place of the scale of the env's rewards, which play no part
        self.policy.reward_scale.unit.fill_(0.5 / (1 - self.settings.gamma))
        steps = {name: batch[name] for name in ("actions", "terminated", "valid")}
        steps |= {
            "observations": batch["observations"][:-1],
            "next_observations": batch["observations"][1:],
        }
        metrics: dict[str, Any] = {}
        for part in minibatches(steps, _MINIBATCH, self.settings.discriminator_epochs, self.rng):
            metrics = self.trainer.train(part, 0)
        rewards = self.rewards({name: each.flatten(0, 1) for name, each in steps.items()})
        batch["rewards"] = rewards.view_as(batch["valid"]).where(batch["valid"], 0.0)
        metrics.pop("grad_norm", None)
        return metrics | {"learned_reward": batch_mean(batch["rewards"], batch["valid"])}

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        shown = self._draw(whole=True)
        sides = (batch, batch["valid"], 1.0), (shown, torch.ones_like(shown["terminated"]), -1.0)
        losses, penalties, hits = zip(*(self._judge(*side) for side in sides), strict=True)
        loss, weight = (losses[0] + losses[1]) / 2, self.settings.gradient_penalty
        metrics = {"discriminator_loss": loss, "discriminator_accuracy": (hits[0] + hits[1]) / 2}
        return loss + weight * (penalties[0] + penalties[1]) / 2, metrics

    def before_step(self, step: int) -> Batch:
        """Cloning beside the policy's own loss (Jena et al. 2020) soon nears the expert."""
        settings = self.settings
        if not (weight := linear_schedule(settings.bc_weight, 0.0, settings.bc_decay_steps, step)):
            return {}
        loss = cloning_loss(self.policy, self._draw(whole=False))
        (weight * loss).backward()
        keep_spread(self.policy)
        return {"cloning_loss": loss.detach()}

    def state_dict(self) -> State:
        return super().state_dict() | {"draws": self._draws}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._draws = state["draws"]

    def _draw(self, whole: bool) -> Batch:
        self._draws += 1
        return self._expert.batch(self._draws, _MINIBATCH, whole=whole)

    def _judge(self, steps: Batch, valid: Tensor, sign: float) -> tuple[Tensor, ...]:
        """One side's loss, penalty and accuracy. Each termination adds one absorbing step."""
        steps, penalty = self.read(steps), valid.new_zeros((), dtype=torch.float32)
        inputs = [
            steps[name].requires_grad_()
            for name in ("inputs", "vectors")
            if self.settings.gradient_penalty
        ]
        logits, outputs = self.logits(steps)
        for each in outputs if inputs else ():  # If steep, it leaves the learner no slope to climb.
            slopes = torch.autograd.grad(each.sum(), inputs, create_graph=True, allow_unused=True)
            for slope in (slope for slope in slopes if slope is not None):
                penalty = penalty + masked_mean(slope.square().flatten(1).sum(1), valid)
        ended = masked_mean(steps["terminated"].float(), valid)
        absorbed = ended * functional.softplus(sign * self.network.absorbing_logit)
        loss = (masked_mean(functional.softplus(sign * logits), valid) + absorbed) / (1 + ended)
        return loss, penalty, masked_mean((sign * logits < 0).float(), valid)
