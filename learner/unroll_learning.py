"""What IMPALA, PPO and PQN have in common: the learner trains on batches of unrolls."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from actors.policy import Arrays, PolicySpec
from actors.settings import Count, Whole
from learner.batches import Batch, to_batch
from learner.gradient_descent import GradientLearner, GradientSettings
from learner.inbox import Inbox
from learner.protocol import Plan, Setup


class UnrollSettings(GradientSettings):
    batch_steps: Count = 2048
    max_lag: Whole | None = 0

    def plan(self, spec: PolicySpec) -> Plan:
        copies = math.ceil(self.batch_steps / self.unroll)
        return Plan(copies, True, "takes_turns" if self.max_lag == 0 else "overlaps")


SettingsT = TypeVar("SettingsT", bound=UnrollSettings)


class UnrollLearner(GradientLearner[SettingsT]):
    """Subclasses write `learn_from`. A batch is `batch_steps`, rounded up to whole packets."""

    def __init__(self, setup: Setup[SettingsT], device: str) -> None:
        settings = setup.settings
        packets = math.ceil(settings.batch_steps / (settings.unroll * setup.copies))
        super().__init__(setup, device, Inbox(packets, settings.max_lag))

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        return self.learn_from(to_batch(parts, self.policy.flat.device))

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        raise NotImplementedError
