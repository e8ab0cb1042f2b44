"""PQN (Gallici et al. 2024): Q(lambda) on fresh unrolls, kept stable by layer normalisation."""

from collections.abc import Callable
from typing import Any, ClassVar

from numpy.typing import NDArray
from torch import Tensor

from actors.policies.base import ACTION
from actors.policies.exploration import Explorer
from actors.settings import Count, NonNegative, Positive, Share
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import AnnealedEpsilon, UnrollSettings
from learner.batches import Batch, forward_in_parts, outcomes_of, recurrence
from learner.losses import value_loss
from learner.protocol import ActorContext, Algorithm, Packet, Setup
from learner.returns import lambda_advantages
from learner.training.settings import linear_schedule


class PQNSettings(AnnealedEpsilon, UnrollSettings):
    head: ClassVar = "q"
    serves_agents: ClassVar = True
    ray_defaults: ClassVar = {"max_lag": 1}
    team_defaults: ClassVar = {"detour_rate": 0.0, "epsilon_end": 0.05}
    image_defaults: ClassVar = {
        "batch_steps": 1024,
        "minibatch_steps": 128,
        "epochs": 2,
        "lr": 4e-4,
        "muon_lr": 2e-3,
        "detour_rate": 0.04,
        "average_steps": 20_000,
    }

    muon_lr: NonNegative = 1e-3
    muon_decay_steps: Count | None = 600_000
    max_grad_norm: Positive = 10.0
    q_lambda: Share = 0.9
    epochs: Count = 2
    minibatch_steps: Count = 256
    epsilon_end: Share = 0.005
    epsilon_decay_steps: Count = 20_000
    detour_rate: Share = 0.0
    detour_decay_steps: Count = 200_000

    def unused_keys(self) -> dict[str, str]:
        detours = {"detour_decay_steps": "an algorithm.detour_rate above 0"}
        return super().unused_keys() | ({} if self.detour_rate else detours)


class PQNActor(UnrollActor):
    records_values = True

    def __init__(self, setup: Setup[PQNSettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._explorer = Explorer(setup.copies, context.rng)

    def chooser(self, task: int) -> Callable[[NDArray], NDArray]:
        epsilon, detour_rate = self.settings.epsilon(task), self.settings.detour_rate
        return lambda q_values: self._explorer.choose(q_values, epsilon, detour_rate)

    def collect(self, task: int) -> Packet:
        settings, unroll = self.settings, self.unroll(self.chooser(task))
        if settings.detour_rate:
            # Detours never stop: a winning policy forgets the states that only a mistake leads to.
            low_value_share = linear_schedule(0.2, 0.04, settings.detour_decay_steps, task)
            self._explorer.calibrate(unroll.extras["value"], low_value_share)
        return self.packet(unroll, self.arrays_of(unroll))


class PQNLearner(BatchLearner[PQNSettings]):
    def learn_from(self, batch: Batch) -> dict[str, Any]:
        policy, settings = self.policy, self.settings
        # The values that the actors recorded stand in for a target network. If they lag,
        # learning takes several times as many steps, so they are computed afresh.
        values = batch["values"] if settings.max_lag == 0 else forward_in_parts(batch, policy)[1]
        advantages = lambda_advantages(
            outcomes_of(batch, policy), values, settings.gamma, settings.q_lambda
        )
        steps = {"targets": values[:-1] + advantages}
        metrics = self.train_in_minibatches(batch, steps, settings.minibatch_steps, settings.epochs)
        return metrics | {"epsilon": settings.epsilon(self.trained_steps)}

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        heads, _ = self.policy(batch["observations"], *recurrence(batch), want=ACTION)
        taken = heads["action"].gather(1, batch["actions"][:, None])
        loss = value_loss(taken[:, 0], batch["targets"], batch["valid"])
        return loss, {"value_loss": loss}


ALGORITHM = Algorithm(PQNSettings, PQNActor, PQNLearner)
