"""IMPALA (Espeholt et al. 2018): actors run ahead, and V-trace corrects for their lag."""

from typing import ClassVar

from torch import Tensor

from actors.settings import Count, NonNegative, Share, Whole
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import MagnetSettings, UnrollLength
from learner.batches import Batch, forward_over, outcomes_of
from learner.losses import explained_variance, policy_gradient_loss
from learner.protocol import Algorithm
from learner.returns import vtrace
from learner.training.settings import Momentum


class ImpalaSettings(MagnetSettings):
    image_defaults: ClassVar = {
        "unroll": 20,
        "batch_steps": 640,
        "muon_lr": 0.0,
        "lr": 7e-4,
        "normalize_advantages": False,
        "entropy_weight": 0.01,
    }
    box_defaults: ClassVar = {
        "batch_steps": 4096,
        "lr": 5e-4,
        "muon_lr": 1e-3,
        "entropy_weight": 0.0,
    }
    game_defaults: ClassVar = {
        "gamma": 1.0,
        "unroll": 16,
        "batch_steps": 4096,
        "entropy_weight": 0.05,
    }

    unroll: UnrollLength = 64
    batch_steps: Count = 8192
    muon_lr: NonNegative = 3e-3
    momentum: Momentum = 0.0
    max_lag: Whole | None = None
    vtrace_lambda: Share = 1.0


class ImpalaLearner(BatchLearner[ImpalaSettings]):
    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, settings, valid = self.policy, self.settings, batch["valid"]
        outputs, values = forward_over(batch, policy)
        log_probs, entropy = policy.log_probs_and_entropy(outputs, batch["actions"])
        ratios = (log_probs.detach() - batch["log_probs"]).exp()
        targets, advantages = vtrace(
            outcomes_of(batch, policy), values, ratios, settings.gamma, settings.vtrace_lambda
        )
        policy_loss = policy_gradient_loss(log_probs, settings.weigh(advantages, valid), valid)
        loss, metrics = settings.loss(policy_loss, values[:-1], targets, entropy, valid)
        metrics["explained_variance"] = explained_variance(values[:-1], targets, valid)
        return loss, metrics


ALGORITHM = Algorithm(ImpalaSettings, UnrollActor, ImpalaLearner)
