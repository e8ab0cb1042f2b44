"""TD(lambda) on the positions that whole turns leave, as in TD-Gammon (Tesauro 1995)."""

from typing import ClassVar

from actors.settings import Count, Share
from learner.base.game_values import LeafActor, ValueLearner, ValueSettings
from learner.base.settings import UnrollLength
from learner.protocol import Algorithm


class TDLambdaSettings(ValueSettings):
    envs_per_actor: ClassVar = 512

    unroll: UnrollLength = 8
    minibatch_steps: Count = 256
    average_steps: Count | None = 1_000_000
    value_lambda: Share = 0.7


ALGORITHM = Algorithm(TDLambdaSettings, LeafActor, ValueLearner)
