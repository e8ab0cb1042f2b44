"""PPO (Schulman et al. 2017): several passes over each batch, with a clipped objective."""

from typing import Any, ClassVar

import torch

from actors.settings import Count, Positive, Share
from learner.base.actor import UnrollActor
from learner.base.settings import ActorCriticSettings
from learner.batches import Batch, memory_of, outcomes_of
from learner.losses import clipped_surrogate_loss
from learner.protocol import Packet
from learner.returns import lambda_advantages
from learner.unroll_learning import UnrollLearner, UnrollSettings


class PPOSettings(ActorCriticSettings, UnrollSettings):
    image_defaults: ClassVar = {
        "batch_steps": 1024,
        "minibatch_steps": 256,
        "epochs": 3,
        "lr": 5e-4,
        "entropy_weight": 0.01,
    }
    box_defaults: ClassVar = {"unroll": 64, "epochs": 8, "lr": 5e-4, "entropy_weight": 0.0}

    gae_lambda: Share = 0.95
    clip: Positive = 0.2
    epochs: Count = 4
    minibatch_steps: Count = 256


class PPOActor(UnrollActor[PPOSettings]):
    @torch.no_grad()
    def collect(self, task: int) -> Packet:
        unroll, outputs, values = self.unroll_with_values(self.sample)
        log_probs = self.log_probs(outputs, unroll)
        return self.unroll_packet(unroll, log_probs=log_probs, values=values.numpy())


class PPOLearner(UnrollLearner[PPOSettings]):
    def learn_from(self, batch: Batch) -> dict[str, Any]:
        policy, settings = self.policy, self.settings
        advantages = lambda_advantages(
            outcomes_of(batch, policy), batch["values"], settings.gamma, settings.gae_lambda
        )
        steps = {
            "log_probs": batch["log_probs"],
            "advantages": settings.weigh(advantages, batch["valid"]),
            "targets": batch["values"][:-1] + advantages,
        }
        return self.descend_in_parts(batch, steps, settings.minibatch_steps, settings.epochs)

    def backward(self, part: Batch) -> Batch:
        policy, settings, valid = self.policy, self.settings, part["valid"]
        outputs, values = policy(part["observations"], memory_of(part))
        log_probs, entropy = policy.log_probs_and_entropy(outputs, part["actions"])
        log_ratios = (log_probs - part["log_probs"]).where(valid, 0.0)
        ratios = log_ratios.exp()
        policy_loss = clipped_surrogate_loss(ratios, part["advantages"], valid, settings.clip)
        loss, terms = settings.loss(policy_loss, values, part["targets"], entropy, valid)
        loss.backward()
        moved, count = ratios.detach() - 1, valid.sum()
        return terms | {
            "approx_kl": (moved - log_ratios.detach()).sum() / count,
            "clip_fraction": (moved.abs() > settings.clip).sum() / count,
        }
