"""The actor-critic of Sutton et al. (2000): the policy gradient, weighted by a learned Q."""

from typing import Any, ClassVar

from torch import Tensor

from actors.settings import Count, Share
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import ActorCriticSettings, UnrollSettings
from learner.batches import Batch, heads_over, outcomes_of
from learner.losses import explained_variance, policy_gradient_loss
from learner.protocol import Algorithm
from learner.returns import lambda_advantages
from learner.training.settings import Momentum


class QActorCriticSettings(ActorCriticSettings, UnrollSettings):
    serves_box_actions: ClassVar = False
    image_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.01}

    batch_steps: Count = 1024
    momentum: Momentum = 0.5
    td_lambda: Share = 0.9

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "q"}


class QActorCriticLearner(BatchLearner[QActorCriticSettings]):
    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, settings, valid = self.policy, self.settings, batch["valid"]
        heads = heads_over(batch, policy)
        logits, advantages, values = heads["action"], heads["advantages"], heads["value"]
        taken = advantages.gather(-1, batch["actions"][..., None])[..., 0]  # Q(s, a) - V(s)
        # Expected Sarsa: the next state is worth the policy's mean of Q there.
        outcomes = outcomes_of(batch, policy)
        targets = values[:-1].detach() + lambda_advantages(
            outcomes, values, settings.gamma, settings.td_lambda
        )
        # Only the critic's Q weighs the policy gradient. Taking V off it leaves the mean alone.
        log_probs, entropy = policy.log_probs_and_entropy(logits, batch["actions"])
        policy_loss = policy_gradient_loss(log_probs, settings.weigh(taken.detach(), valid), valid)
        q_values = values[:-1] + taken
        loss, metrics = settings.loss(policy_loss, q_values, targets, entropy, valid)
        metrics["explained_variance"] = explained_variance(q_values, targets, valid)
        return loss, metrics


ALGORITHM = Algorithm(QActorCriticSettings, UnrollActor, QActorCriticLearner)
