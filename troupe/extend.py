"""The parts from which users build algorithms of their own."""

from learner.algorithms.impala import ImpalaActor as SamplingActor
from learner.base.settings import ActorCriticSettings
from learner.batches import Batch, forward_over, outcomes_of
from learner.losses import policy_gradient_loss
from learner.protocol import (
    Actor,
    ActorContext,
    Algorithm,
    AlgorithmSettings,
    Learner,
    Order,
    Packet,
    Params,
    Plan,
    Setup,
)
from learner.returns import lambda_advantages
from learner.unroll_learning import UnrollLearner, UnrollSettings

__all__ = [
    "Actor",
    "ActorContext",
    "ActorCriticSettings",
    "Algorithm",
    "AlgorithmSettings",
    "Batch",
    "Learner",
    "Order",
    "Packet",
    "Params",
    "Plan",
    "SamplingActor",
    "Setup",
    "UnrollLearner",
    "UnrollSettings",
    "forward_over",
    "lambda_advantages",
    "outcomes_of",
    "policy_gradient_loss",
]
