"""A3C (Mnih et al. 2016): A2C's gradients, each applied on arrival."""

from typing import Any, ClassVar

from actors.settings import Auto, Whole
from learner.algorithms.a2c import A2CSettings, GradientActor
from learner.base.learner import BatchLearner
from learner.base.settings import UnrollLength
from learner.protocol import Algorithm, Setup
from learner.sources.gradient_queue import GradientQueue
from learner.training.settings import Momentum


class A3CSettings(A2CSettings):
    averages_on_nodes: ClassVar = True

    unroll: UnrollLength = 64
    momentum: Momentum = 0.0  # It would add to the delay of gradients that are stale already.
    max_staleness: Whole | Auto = "auto"


class A3CLearner(BatchLearner[A3CSettings]):
    def make_source(self, setup: Setup[A3CSettings]) -> GradientQueue:
        return GradientQueue(self.policy, self.settings.max_staleness)

    def learn_from(self, batch: Any) -> dict[str, Any]:
        return self.apply_gradients(batch)


ALGORITHM = Algorithm(A3CSettings, GradientActor, A3CLearner)
