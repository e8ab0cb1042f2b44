"""TD-leaf (Baxter et al. 1998): TD(lambda) on the leaves of alpha-beta's best lines."""

from actors.settings import Share
from learner.base.game_values import Depth, LeafActor, ValueLearner, ValueSettings
from learner.protocol import Algorithm


class TDLeafSettings(ValueSettings):
    depth: Depth = 3
    value_lambda: Share = 0.7


ALGORITHM = Algorithm(TDLeafSettings, LeafActor, ValueLearner)
