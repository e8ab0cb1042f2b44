"""Algorithms that are changed just enough to measure one thing."""

import time
from dataclasses import replace

from learner.algorithms import a2c, a3c, apex, dqn, impala, ppo
from learner.base.actor import UnrollActor
from learner.protocol import Algorithm, Order, Params


class RepeatingActor(UnrollActor):
    """Plays one real unroll, and then sends it again and again."""

    packet_once = None

    def collect(self, task):
        self.packet_once = self.packet_once or super().collect(task)
        return replace(self.packet_once, version=self._version)


class RepeatingPPOActor(RepeatingActor, ppo.PPOActor):
    pass


class RepeatingGradientActor(RepeatingActor, a2c.GradientActor):
    pass


class RestingActor(dqn.DQNActor):
    """Fills the replay a little, and then leaves the cores to the learners."""

    packets = 0

    def collect(self, task):
        self.packets += 1
        for _ in range(100 * (self.packets > 12)):
            time.sleep(0.1)
            self._unroller._on_step()
        return super().collect(task)


class SleepingLearner(impala.ImpalaLearner):
    """Each of its steps takes as long as eight actors on `plain_envs:Drowsy` need for one."""

    def loss(self, batch):
        time.sleep(batch["valid"].numel() / 1280)
        return super().loss(batch)


class IdleLearner(impala.ImpalaLearner):
    """Its batches are joined and stacked as ever, and nothing is learned from them."""

    first = None

    def learn_from(self, batch):
        return {}

    def orders(self, actors):
        """With no updates, the first parameters stay current."""
        self.first = self.first or Params(0, self.policy.export())
        return ((actor, Order(self.first, 0)) for actor, _ in self.source.assign(actors, 0))


class FillingActor(dqn.DQNActor):
    """Inserts each of its first real unrolls many times, so that a million are soon stored."""

    inserted = 0

    def _insert(self, items):
        for _ in range(200 if self.inserted < 10**6 else 1):
            super()._insert(items)
            self.inserted += items.keep.sum()
        return True


class TimedLearner(dqn.DQNLearner):
    """Reports the longest time between two updates since it last saved."""

    longest_s, updated_at = 0.0, None

    def update(self):
        if (metrics := super().update()) is None:
            return None
        now = time.perf_counter()
        self.longest_s, self.updated_at = max(self.longest_s, now - (self.updated_at or now)), now
        return metrics | {"longest_gap_s": self.longest_s}

    def state_dict(self):
        self.longest_s = 0.0
        return super().state_dict()


Intake = Algorithm(impala.ImpalaSettings, RepeatingActor, IdleLearner)
RepeatedPPO = Algorithm(ppo.PPOSettings, RepeatingPPOActor, ppo.PPOLearner)
RepeatedA3C = Algorithm(a3c.A3CSettings, RepeatingGradientActor, a3c.A3CLearner)
RestingApex = Algorithm(apex.ApexSettings, RestingActor, dqn.DQNLearner)
Sleeping = Algorithm(impala.ImpalaSettings, UnrollActor, SleepingLearner)
Filling = Algorithm(apex.ApexSettings, FillingActor, TimedLearner)
