"""Samuel (1959): a position's evaluation learns from the value that a search backs up to it."""

from typing import ClassVar

from actors.settings import Positive
from learner.base.game_values import BoundsActor, Depth, ValueLearner, ValueSettings
from learner.protocol import Algorithm


class SamuelSettings(ValueSettings):
    network_defaults: ClassVar = {"hidden": []}

    lr: Positive = 3e-3
    depth: Depth = 3


class SamuelActor(BoundsActor):
    nodes = slice(-1, None)


ALGORITHM = Algorithm(SamuelSettings, SamuelActor, ValueLearner)
