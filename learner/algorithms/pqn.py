"""PQN (Gallici et al. 2024): Q(lambda) on fresh unrolls, kept stable by layer normalisation."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from actors.policy import Head
from actors.settings import Count, Positive, Share
from learner.batches import Batch, minibatches, outcomes_of
from learner.gradient_descent import GradientActor, linear_schedule
from learner.losses import value_loss
from learner.optimizer import OptimizerName
from learner.protocol import Packet
from learner.returns import lambda_advantages
from learner.unroll_learning import UnrollLearner, UnrollSettings


class PQNSettings(UnrollSettings):
    head: ClassVar[Head] = "q"
    image_defaults: ClassVar = {
        "batch_steps": 1024,
        "minibatch_steps": 128,
        "epochs": 2,
        "lr": 2e-3,
        "scale_rewards": False,
    }

    optimizer: OptimizerName = "muon"
    max_grad_norm: Positive = 10.0
    q_lambda: Share = 0.9
    epochs: Count = 2
    minibatch_steps: Count = 256
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.005
    epsilon_decay_steps: Count = 40_000

    def epsilon(self, step: int) -> float:
        return linear_schedule(self.epsilon_start, self.epsilon_end, self.epsilon_decay_steps, step)


class PQNActor(GradientActor[PQNSettings]):
    @torch.inference_mode()
    def collect(self, task: int) -> Packet:
        epsilon = self.settings.epsilon(task)

        def choose(q_values: NDArray) -> NDArray:
            copies, actions = q_values.shape
            explore = self.rng.random(copies) < epsilon
            return np.where(explore, self.rng.integers(actions, size=copies), q_values.argmax(1))

        unroll, _, values = self.unroll_with_values(choose)
        return self.unroll_packet(unroll, values=values.numpy())


class PQNLearner(UnrollLearner[PQNSettings]):
    def learn_from(self, batch: Batch) -> dict[str, Any]:
        policy, settings = self.policy, self.settings
        # The values that the actors recorded stand in for a target network.
        advantages = lambda_advantages(
            outcomes_of(batch, policy), batch["values"], settings.gamma, settings.q_lambda
        )
        steps = {name: batch[name] for name in ("actions", "valid")} | {
            "observations": batch["observations"][:-1],
            "targets": batch["values"][:-1] + advantages,
        }
        figures: dict[str, Any] = {"epsilon": settings.epsilon(self.trained_steps)}
        for part in minibatches(steps, settings.minibatch_steps, settings.epochs, self.rng):
            taken = policy.action_outputs(part["observations"]).gather(1, part["actions"][:, None])
            loss = value_loss(taken[:, 0], part["targets"], part["valid"])
            loss.backward()
            figures |= {"value_loss": loss} | self.step()
        return figures
