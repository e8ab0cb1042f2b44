"""DQN (Mnih et al. 2015): Ape-X's parts with uniform replay, one step and a falling epsilon."""

from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from actors.settings import Count
from learner.base.settings import AnnealedEpsilon
from learner.replay_settings import QReplaySettings


class DQNSettings(AnnealedEpsilon, QReplaySettings):
    copies: ClassVar = 16
    image_defaults: ClassVar = {"batch_size": 64, "lr": 3e-4}
    atari_defaults: ClassVar = {
        "batch_size": 32,
        "target_every": 2500,
        "layer_norm": False,
        "error_clip": 1.0,
        "optimizer": "rmsprop",
        "lr": 2.5e-4,
        "rmsprop_epsilon": 0.01 / 32**2,  # The paper sums its loss over the batch; we average.
        "max_grad_norm": 1e6,
        "epsilon_end": 0.1,
        "epsilon_decay_steps": 1_000_000,
    }

    n_step: Annotated[Count, Field(le=100)] = 1
    double_q: bool = False
    dueling: bool = False
    prioritized: bool = False

    def exploration(self, copies: NDArray, total: int, step: int) -> NDArray:
        return np.full(len(copies), self.epsilon(step))
