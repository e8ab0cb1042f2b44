"""Ape-X (Horgan et al. 2018): DQN with many epsilons at once, and prioritised replay."""

from typing import ClassVar

from numpy.typing import NDArray

from actors.settings import NonNegative, Share
from learner.algorithms.dqn import DQNActor, DQNLearner, QLearningSettings
from learner.base.settings import NStep
from learner.protocol import Algorithm


class ApexSettings(QLearningSettings):
    total_envs: ClassVar = 32
    atari_min_size: ClassVar = 10_000
    image_defaults: ClassVar = {
        "samples_per_insert": 2.0,
        "lr": 4e-4,
        "muon_lr": 2e-3,
        "muon_decay_steps": 1_000_000,
    }

    n_step: NStep = 3
    double_q: bool = True
    dueling: bool = True
    prioritized: bool = True
    epsilon_base: Share = 0.4
    epsilon_exponent: NonNegative = 7.0

    def exploration(self, envs: NDArray, total: int, step: int) -> NDArray:
        heights = envs / (total - 1) if total > 1 else envs + 0.5
        return self.epsilon_base ** (1 + self.epsilon_exponent * heights)


ALGORITHM = Algorithm(ApexSettings, DQNActor, DQNLearner)
