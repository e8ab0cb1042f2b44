"""A2C: A3C's gradients, all from the same weights, and averaged over the actors."""

from collections.abc import Iterator, Sequence

from learner.algorithms.a3c import NStepSettings
from learner.base.learner import AveragingLearner, OptimizerT
from learner.base.settings import UnrollLength
from learner.protocol import Order, Setup
from learner.sources.packet_queue import Inbox


class A2CSettings(NStepSettings):
    unroll: UnrollLength = 32


class SynchronousLearner(AveragingLearner[OptimizerT]):
    """It waits for one gradient from every live actor."""

    def __init__(self, setup: Setup[OptimizerT], device: str) -> None:
        super().__init__(setup, device, Inbox(batch_packets=1, max_lag=0))

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        self.inbox.batch_packets = max(1, len(actors), self.inbox.depth)
        return super().orders(actors)
