"""Tabular Q-learning (Watkins 1989). The table is a linear policy on one-hot observations."""

import math
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field

from actors.errors import InputError
from actors.policies.base import PolicySpec
from actors.policies.exploration import epsilon_greedy
from actors.settings import Count, Positive, Share
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import AnnealedEpsilon, UnrollLength
from learner.batches import Batch, forward_over, outcomes_of
from learner.losses import value_loss
from learner.protocol import Algorithm, AlgorithmSettings, Packet, Plan, Setup
from learner.returns import lambda_advantages
from learner.sources.packet_queue import PacketQueue
from learner.training.settings import linear_schedule
from learner.training.trainer import Trainer

MAX_STATES = 20_000


class QTableSettings(AnnealedEpsilon, AlgorithmSettings):
    head: ClassVar = "q"
    network_defaults: ClassVar = {"hidden": [], "normalize_observations": False}
    scale_rewards: ClassVar = False

    gamma: Share = 0.99
    unroll: UnrollLength = 32
    lr: Annotated[Positive, Field(le=1)] = 0.3
    lr_decay_steps: Count | None = 500_000
    lr_final_share: Share = 0.01
    epsilon_end: Share = 0.1
    epsilon_decay_steps: Count = 400_000

    def unused_keys(self) -> dict[str, str]:
        return {} if self.lr_decay_steps else {"lr_final_share": "algorithm.lr_decay_steps"}

    def lr_at(self, step: int) -> float:
        return linear_schedule(self.lr, self.lr * self.lr_final_share, self.lr_decay_steps, step)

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


class QTableActor(UnrollActor):
    def collect(self, task: int) -> Packet:
        epsilon = self.settings.epsilon(task)
        unroll = self.unroll(lambda q_values: epsilon_greedy(q_values, epsilon, self.rng))
        return self.packet(unroll, self.arrays_of(unroll))


class QTableLearner(BatchLearner[QTableSettings]):
    def __init__(self, setup: Setup[QTableSettings], device: str) -> None:
        super().__init__(setup, device)
        self.policy.requires_grad_(False).flat.zero_()
        self.table = self.policy.action_head.weight  # [actions, states]

    def make_trainers(self, graphs: bool) -> dict[str, Trainer]:
        return {}

    def make_source(self, setup: Setup[QTableSettings]) -> PacketQueue:
        return PacketQueue(self.policy, 1, max_lag=None)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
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


ALGORITHM = Algorithm(QTableSettings, QTableActor, QTableLearner)
