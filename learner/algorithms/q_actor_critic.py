"""The actor-critic of Sutton et al. (2000): the policy gradient, weighted by a learned Q."""

from typing import Any, ClassVar

from actors.settings import Count, Share
from learner.base.settings import ActorCriticSettings, Momentum
from learner.batches import Batch, forward_over, outcomes_of
from learner.losses import policy_gradient_loss
from learner.returns import lambda_advantages
from learner.unroll_learning import UnrollLearner, UnrollSettings


class QActorCriticSettings(ActorCriticSettings, UnrollSettings):
    serves_box_actions: ClassVar = False
    image_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.01}

    batch_steps: Count = 1024
    momentum: Momentum = 0.5
    td_lambda: Share = 0.9

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "q"}


class QActorCriticLearner(UnrollLearner[QActorCriticSettings]):
    def backward(self, batch: Batch) -> Batch:
        policy, settings, valid = self.policy, self.settings, batch["valid"]
        outputs, values = forward_over(batch, policy.with_advantages)
        logits, advantages = outputs.unbind(-2)
        taken = advantages.gather(-1, batch["actions"][..., None])[..., 0]  # Q(s, a) - V(s)
        # Expected Sarsa: the next state is worth the policy's mean of Q there.
        outcomes = outcomes_of(batch, policy)
        targets = values[:-1].detach() + lambda_advantages(
            outcomes, values, settings.gamma, settings.td_lambda
        )
        # Only the critic's Q weighs the policy gradient. Taking V off it leaves the mean alone.
        log_probs, entropy = policy.log_probs_and_entropy(logits, batch["actions"])
        policy_loss = policy_gradient_loss(log_probs, settings.weigh(taken.detach(), valid), valid)
        loss, terms = settings.loss(policy_loss, values[:-1] + taken, targets, entropy, valid)
        loss.backward()
        return terms
