"""The groups of settings from which algorithms that take gradient steps make up their own."""

import math
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from actors.errors import InputError
from actors.policies.base import PolicySpec
from actors.policies.registry import make_policy
from actors.settings import Count, NonNegative, Positive, Settings, Share, Whole
from learner import losses
from learner.addons.auxiliary import AuxiliarySettings
from learner.addons.curiosity import CuriositySettings
from learner.addons.transfer import TransferSettings
from learner.checkpoints import State
from learner.protocol import Plan, ReplayNeeds
from learner.training.settings import GradientSettings, linear_schedule
from replay_server.shard import MAX_ALPHA, MAX_SAMPLES

UnrollLength = Annotated[Count, Field(le=100_000)]
NStep = Annotated[Count, Field(le=100)]
BatchSize = Annotated[Count, Field(le=MAX_SAMPLES)]
Alpha = Annotated[NonNegative, Field(le=MAX_ALPHA)]
_BUSY_SAMPLES_PER_INSERT = 4  # From here on, learning is over three quarters of all the work.


def require_even_split(batch_size: int, learners: int) -> None:
    if batch_size % learners:
        raise InputError(
            f"learner.count: a batch of {batch_size} cannot be split evenly among {learners} "
            f"learners. Set algorithm.batch_size to a multiple of {learners}."
        )


class AnnealedEpsilon(Settings):
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_decay_steps: Count = 50_000

    def epsilon(self, step: int) -> float:
        return linear_schedule(self.epsilon_start, self.epsilon_end, self.epsilon_decay_steps, step)


class Transferring(GradientSettings):
    transfer: TransferSettings | None = None

    def input_folders(self) -> list[str]:
        return [self.transfer.run] if self.transfer else []

    def initial_weights(self, spec: PolicySpec) -> State:
        return self.transfer.weights_for(spec) if self.transfer else {}


class ActorCriticSettings(Transferring):
    head: ClassVar = "actor_critic"
    serves_lstm: ClassVar = True

    unroll: UnrollLength = 32
    entropy_weight: NonNegative = 0.001
    value_weight: NonNegative = 0.5
    normalize_advantages: bool = True

    def loss(self, *terms: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """`losses.actor_critic_loss`, with these settings' weights."""
        return losses.actor_critic_loss(self.value_weight, self.entropy_weight, *terms)

    def weigh(self, advantages: Tensor, valid: Tensor) -> Tensor:
        """The advantages as the policy's loss takes them."""
        return losses.standardize(advantages, valid) if self.normalize_advantages else advantages


class UnrollSettings(Transferring):
    """For a learner that trains on batches of fresh unrolls."""

    serves_lstm: ClassVar = True
    learner_remedy: ClassVar = "Raise learner.count, or set learner.device=cuda"

    unroll: UnrollLength = 32
    batch_steps: Count = 2048
    max_lag: Whole | None = 0
    average_steps: Count | None = None
    curiosity: CuriositySettings | None = None
    auxiliary: AuxiliarySettings | None = None

    def plan(self, spec: PolicySpec) -> Plan:
        if self.auxiliary:
            self.auxiliary.check(make_policy(spec), self.unroll)
        is_busy = getattr(self, "epochs", 1) > 1 and spec.network not in ("mlp", "small_cnn")
        learner: Any = (
            "takes_turns" if self.max_lag == 0 else "dominates" if is_busy else "overlaps"
        )
        copies = math.ceil(self.batch_steps / self.unroll)
        return Plan(copies, True, learner, unroll=self.unroll, max_lag=self.max_lag)

    def require_split(self, learners: int) -> None:
        if (rollouts := math.ceil(self.batch_steps / self.unroll)) < learners:
            raise InputError(
                f"learner.count: a batch of {rollouts} rollouts cannot be split among {learners} "
                f"learners. Raise algorithm.batch_steps to {learners * self.unroll}, or lower "
                "algorithm.unroll."
            )


class MagnetSettings(ActorCriticSettings, UnrollSettings):
    """For an actor-critic on fresh unrolls, which may also learn by self-play."""

    serves_agents: ClassVar = True
    secret_game_defaults: ClassVar = {
        "unroll": 16,
        "batch_steps": 2048,
        "lr": 1e-3,
        "muon_lr": 1e-3,
        "entropy_weight": 0.025,
        "magnet_weight": 0.5,
        "average_steps": 20_000_000,
    }

    magnet_weight: NonNegative = 0.0


class OffPolicySettings(Transferring):
    """For a learner that trains on samples from a replay buffer."""

    fixed_on_resume: ClassVar[tuple[str, ...]] = ("n_step",)
    learner_remedy: ClassVar = "Raise learner.count, or lower algorithm.samples_per_insert"
    total_envs: ClassVar = 16
    atari_min_size: ClassVar = 50_000

    unroll: UnrollLength = 16
    max_grad_norm: Positive = 10.0
    batch_size: BatchSize = 256
    samples_per_insert: Positive | None = 8.0
    n_step: NStep = 1
    prioritized: bool = False
    priority_alpha: Alpha = 0.6
    beta_start: Share = 0.4
    beta_steps: Count | None = 1_000_000
    publish_every: Count = 4

    def unused_keys(self) -> dict[str, str]:
        keys = () if self.prioritized else ("priority_alpha", "beta_start", "beta_steps")
        return super().unused_keys() | dict.fromkeys(keys, "algorithm.prioritized=true")

    def beta(self, step: int) -> float:
        return linear_schedule(self.beta_start, 1.0, self.beta_steps, step)

    def plan(self, spec: PolicySpec) -> Plan:
        is_busy = (self.samples_per_insert or 0) >= _BUSY_SAMPLES_PER_INSERT
        learner: Any = "dominates" if is_busy else "overlaps"
        cost = 1 + (self.samples_per_insert or 0) / _BUSY_SAMPLES_PER_INSERT
        return Plan(self.total_envs, True, learner, unroll=self.unroll, step_cost=cost)

    def require_split(self, learners: int) -> None:
        require_even_split(self.batch_size, learners)

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        alpha = self.priority_alpha if self.prioritized else 0.0
        return ReplayNeeds(alpha, self.atari_min_size if is_atari else 1000)
