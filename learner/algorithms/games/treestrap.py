"""TreeStrap (Veness et al. 2009): every node of an alpha-beta search learns from its bounds."""

from learner.base.game_values import BoundsActor, Depth, ValueLearner, ValueSettings
from learner.protocol import Algorithm


class TreeStrapSettings(ValueSettings):
    depth: Depth = 3


class TreeStrapActor(BoundsActor):
    nodes = slice(None)


ALGORITHM = Algorithm(TreeStrapSettings, TreeStrapActor, ValueLearner)
