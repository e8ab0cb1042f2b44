"""PPO (Schulman et al. 2017): several passes over each batch, with a clipped objective."""

from typing import Any, ClassVar

from torch import Tensor

from actors.settings import Count, NonNegative, Positive, Share
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import MagnetSettings
from learner.batches import Batch, forward_in_parts, outcomes_of, recurrence
from learner.losses import clipped_surrogate_loss, explained_variance
from learner.protocol import Algorithm
from learner.returns import lambda_advantages

_KL_MARGIN = 1.5  # As in Stable-Baselines3 and Spinning Up
_MOST_IMPORTANCE = 2.0


class PPOSettings(MagnetSettings):
    ray_defaults: ClassVar = {"max_lag": 1}
    image_defaults: ClassVar = {
        "muon_lr": 0.0,
        "muon_decay_steps": None,
        "average_steps": None,
        "batch_steps": 1024,
        "minibatch_steps": 256,
        "epochs": 3,
        "lr": 5e-4,
        "entropy_weight": 0.01,
    }
    box_defaults: ClassVar = {"unroll": 64, "entropy_weight": 0.0}
    team_defaults: ClassVar = {
        "max_lag": 1,
        "minibatch_steps": 1024,
        "epochs": 3,
        "muon_lr": 2e-3,
        "muon_decay_steps": None,
        "average_steps": 100_000,
    }
    # The others' actions add noise to every return, so it pays to lean on the critic.
    brief_team_defaults: ClassVar = {"gamma": 0.95, "gae_lambda": 0.7, "entropy_weight": 0.005}
    secret_game_defaults: ClassVar = MagnetSettings.secret_game_defaults | {
        "epochs": 1,
        "minibatch_steps": 2048,
    }
    game_defaults: ClassVar = {
        "gamma": 1.0,
        "unroll": 16,
        "batch_steps": 8192,
        "entropy_weight": 0.05,
    }

    muon_lr: NonNegative = 4e-3
    muon_decay_steps: Count | None = 1_000_000
    average_steps: Count | None = 20_000
    gae_lambda: Share = 0.95
    clip: Positive = 0.2
    epochs: Count = 4
    minibatch_steps: Count = 512
    target_kl: Positive | None = None


class PPOActor(UnrollActor):
    records_values = True


class PPOLearner(BatchLearner[PPOSettings]):
    def learn_from(self, batch: Batch) -> dict[str, Any]:
        policy, settings = self.policy, self.settings
        log_probs, values, valid = batch["log_probs"], batch["values"], batch["valid"]
        is_one_step = settings.epochs == 1 and settings.minibatch_steps >= settings.batch_steps
        if settings.max_lag != 0 and not is_one_step:
            # Clipped around an older policy, an update would find much of its room used up. So
            # the clip is around the present one, and weights correct the lag (Hilton et al. 2022).
            outputs, values = forward_in_parts(batch, policy)
            log_probs = policy.log_probs_and_entropy(outputs, batch["actions"])[0].detach()
        importance = (log_probs - batch["log_probs"]).exp().clamp(max=_MOST_IMPORTANCE)
        advantages = lambda_advantages(
            outcomes_of(batch, policy), values, settings.gamma, settings.gae_lambda
        )
        steps = {
            "log_probs": log_probs,
            "advantages": settings.weigh(advantages, valid) * importance.where(valid, 0.0),
            "targets": (values := values[:-1]) + advantages,
        }
        # The KL is read between gradient steps, since a CUDA graph of `loss` cannot read it.
        limit = _KL_MARGIN * (settings.target_kl or 0)
        until = (lambda metrics: metrics["approx_kl"] > limit) if limit else None
        size, epochs = settings.minibatch_steps, settings.epochs
        metrics = self.train_in_minibatches(batch, steps, size, epochs, until)
        return metrics | {"explained_variance": explained_variance(values, steps["targets"], valid)}

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, settings, valid = self.policy, self.settings, batch["valid"]
        heads, _ = policy(batch["observations"], *recurrence(batch))
        log_probs, entropy = policy.log_probs_and_entropy(heads["action"], batch["actions"])
        log_ratios = (log_probs - batch["log_probs"]).where(valid, 0.0)
        ratios = log_ratios.exp()
        policy_loss = clipped_surrogate_loss(ratios, batch["advantages"], valid, settings.clip)
        loss, metrics = settings.loss(policy_loss, heads["value"], batch["targets"], entropy, valid)
        moved, count = ratios.detach() - 1, valid.sum()
        return loss, metrics | {
            "approx_kl": (moved - log_ratios.detach()).sum() / count,
            "clip_fraction": (moved.abs() > settings.clip).sum() / count,
        }


ALGORITHM = Algorithm(PPOSettings, PPOActor, PPOLearner)
