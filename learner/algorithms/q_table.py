"""Tabular Q-learning (Watkins 1989). The table is a linear policy on one-hot observations."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field

from actors.errors import InputError
from actors.policies.base import Arrays, Head, PolicySpec
from actors.policies.exploration import epsilon_greedy
from actors.settings import Count, Positive, Share
from learner.base.actor import UnrollActor
from learner.base.learner import PolicyLearner
from learner.base.settings import AnnealedEpsilon, UnrollingSettings
from learner.batches import forward_over, outcomes_of, to_batch
from learner.losses import value_loss
from learner.protocol import Packet, Plan, Setup
from learner.returns import lambda_advantages
from learner.sources.packet_queue import Inbox

MAX_STATES = 20_000


class QTableSettings(AnnealedEpsilon, UnrollingSettings):
    head: ClassVar[Head] = "q"
    network_defaults: ClassVar = {"hidden": [], "normalize_observations": False}

    lr: Annotated[Positive, Field(le=1)] = 0.3
    lr_decay_steps: Count | None = 500_000
    lr_final_share: Share = 0.01
    epsilon_end: Share = 0.1
    epsilon_decay_steps: Count = 400_000

    def policy_options(self) -> dict[str, Any]:
        return {"dueling": False, "layer_norm": False}

    def plan(self, spec: PolicySpec) -> Plan:
        sizes = spec.observations.get("sizes", ())
        if len(sizes) != 1 or math.prod(sizes) > MAX_STATES:
            raise InputError(
                f"algorithm.name: q_table needs Discrete observations, of {MAX_STATES:,} states at "
                "most. Wrap the env so that it gives those, or use pqn."
            )
        if spec.network != "mlp" or spec.hidden or spec.normalize_observations:
            raise InputError("network would be ignored, since q_table has a table. Remove it.")
        return Plan(32, shared_out=False, learner="light", unroll=self.unroll)


class QTableActor(UnrollActor[QTableSettings]):
    @torch.inference_mode()
    def collect(self, task: int) -> Packet:
        epsilon = self.settings.epsilon(task)
        unroll, _ = self.unroll(lambda q_values: epsilon_greedy(q_values, epsilon, self.rng))
        return self.unroll_packet(unroll)


class QTableLearner(PolicyLearner[QTableSettings]):
    def __init__(self, setup: Setup[QTableSettings], device: str) -> None:
        super().__init__(setup, device, Inbox(batch_packets=1, max_lag=None))
        self.policy.requires_grad_(False).flat.zero_()
        self.table = self.policy.action_head.weight  # [actions, states]

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        batch = to_batch(parts, self.table.device)
        valid, actions = batch["valid"], batch["actions"]
        states = self.policy.inputs(batch["observations"][:-1]).argmax(-1)
        best = forward_over(batch, self.policy)[1]
        outcomes, taken = outcomes_of(batch, self.policy), self.table[actions, states]
        targets = best[:-1] + lambda_advantages(outcomes, best, self.settings.gamma, lam=0.0)
        entries = actions[valid], states[valid]
        visits, errors = (
            torch.zeros_like(self.table).index_put_(entries, each[valid], accumulate=True)
            for each in (valid.float(), targets - taken)
        )
        # As far towards the mean target as that many single steps would go
        self.table += (1 - (1 - self.lr) ** visits) * errors / visits.clamp(min=1)
        epsilon = self.settings.epsilon(self.trained_steps)
        return {"value_loss": value_loss(taken, targets, valid), "epsilon": epsilon}
