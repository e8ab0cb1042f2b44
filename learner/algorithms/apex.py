"""Ape-X (Horgan et al. 2018): many actors, each exploring differently, fill a prioritised replay.

Both halves are in `learner/replay_learning.py`.
"""

from typing import Annotated, ClassVar

from numpy.typing import NDArray
from pydantic import Field

from actors.settings import Count, NonNegative, Share
from learner.replay_settings import QReplaySettings


class ApexSettings(QReplaySettings):
    copies: ClassVar = 32
    atari_min_size: ClassVar = 10_000
    image_defaults: ClassVar = {
        "samples_per_insert": 2.0,
        "lr": 4e-4,
        "muon_lr": 2e-3,
        "muon_decay_steps": 1_000_000,
    }

    n_step: Annotated[Count, Field(le=100)] = 3
    double_q: bool = True
    dueling: bool = True
    prioritized: bool = True
    epsilon_base: Share = 0.4
    epsilon_exponent: NonNegative = 7.0

    def exploration(self, copies: NDArray, total: int, step: int) -> NDArray:
        heights = copies / (total - 1) if total > 1 else copies + 0.5
        return self.epsilon_base ** (1 + self.epsilon_exponent * heights)
