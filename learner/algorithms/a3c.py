"""A3C (Mnih et al. 2016): actors compute gradients, and the learner applies each on arrival."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from actors.policies.base import Arrays, PolicySpec
from actors.rollouts.unrolls import Unroll
from actors.settings import Auto, Whole
from learner.base.actor import UnrollActor
from learner.base.learner import AveragingLearner
from learner.base.settings import ActorCriticSettings, Momentum, UnrollLength
from learner.batches import forward_over, outcomes_of
from learner.checkpoints import State
from learner.losses import policy_gradient_loss
from learner.protocol import ActorContext, Order, Packet, Plan, Setup
from learner.returns import lambda_advantages
from learner.sources.packet_queue import ORDERS_PER_ACTOR, Inbox


class NStepSettings(ActorCriticSettings):
    image_defaults: ClassVar = {
        "unroll": 20,
        "lr": 7e-4,
        "entropy_weight": 0.01,
        "normalize_advantages": False,
    }
    box_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.0}

    unroll: UnrollLength = 64

    def plan(self, spec: PolicySpec) -> Plan:
        return Plan(copies=32, shared_out=False, learner="light", unroll=self.unroll)


class A3CSettings(NStepSettings):
    momentum: Momentum = 0.0  # It would add to the delay of gradients that are late already.
    max_staleness: Whole | Auto = "auto"


class A3CActor(UnrollActor[NStepSettings]):
    def __init__(self, setup: Setup[NStepSettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._gradient = self.policy.gradient_buffer()

    def collect(self, task: int) -> Packet:
        policy = self.policy
        unroll, outputs, values = self._play()
        steps = {name: torch.from_numpy(array) for name, array in unroll.steps().items()}
        log_probs, entropy = policy.log_probs_and_entropy(outputs, steps["actions"])
        advantages = lambda_advantages(outcomes_of(steps, policy), values, self.settings.gamma, 1.0)
        weights = self.settings.weigh(advantages, steps["valid"])
        policy_loss = policy_gradient_loss(log_probs, weights, steps["valid"])
        targets = values[:-1].detach() + advantages
        loss, terms = self.settings.loss(policy_loss, values[:-1], targets, entropy, steps["valid"])
        self._gradient.zero_()
        loss.backward()
        arrays = {name: term.detach().numpy() for name, term in terms.items()}
        return self.packet(unroll, arrays | {"gradient": self._gradient.numpy().copy()})

    def _play(self) -> tuple[Unroll, Tensor, Tensor]:
        """An unroll, with the graphs of its action outputs [T, B, A] and values [T + 1, B]."""
        if self.policy.observations.images:
            # The graphs from acting are kept, so that only the backward pass is left.
            return self.unroll_with_values(self.sample)

        # A small network costs by the call, so one more pass over all steps beats a graph for each.
        unroll, _ = self.unroll(self.sample)
        batch = {
            name: torch.from_numpy(getattr(unroll, name)) for name in ("observations", "valid")
        }
        if unroll.memory is not None:
            batch["memory"] = unroll.memory[None]
        return unroll, *forward_over(batch, self.policy)


class A3CLearner(AveragingLearner[A3CSettings]):
    def __init__(self, setup: Setup[A3CSettings], device: str) -> None:
        super().__init__(setup, device, Inbox(batch_packets=1, max_lag=None))
        self._actors = 1
        self._dropped = 0

    @property
    def _max_staleness(self) -> int:
        # Every order in flight may land before this one. Twice that allows for uneven actors.
        bound = self.settings.max_staleness
        return 2 * ORDERS_PER_ACTOR * self._actors if bound == "auto" else bound

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        self._actors = max(1, len(actors))
        return super().orders(actors)

    def take(self) -> list[Packet] | None:
        while (packets := super().take()) and self.version - packets[
            0
        ].version > self._max_staleness:
            self._dropped += 1
        return packets

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        bound = {"max_staleness": self._max_staleness, "dropped_gradients": self._dropped}
        return super().learn(parts) | bound

    def state_dict(self) -> State:
        return super().state_dict() | {"dropped": self._dropped}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._dropped = state["dropped"]
