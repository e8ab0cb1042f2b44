"""The parts from which users build algorithms of their own."""

from actors.agent import Agent
from actors.games.game import Game
from actors.networks.flat_module import FlatModule
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Policy, PolicySpec
from actors.policies.q import QPolicy
from actors.rollouts.unrolls import Episode, Unroller
from actors.rollouts.writers import to_transitions
from learner.algorithms import ALGORITHMS
from learner.algorithms.a2c import A2CLearner, A2CSettings, GradientActor
from learner.algorithms.dqn import DQNActor, DQNLearner, DQNSettings
from learner.algorithms.impala import ImpalaLearner, ImpalaSettings
from learner.algorithms.ppo import PPOActor, PPOLearner, PPOSettings
from learner.algorithms.pqn import PQNActor, PQNLearner, PQNSettings
from learner.algorithms.sac import SACLearner, SACSettings
from learner.algorithms.td3 import TD3Actor, TD3Learner, TD3Settings
from learner.base.actor import ReplayActor
from learner.base.actor import UnrollActor as SamplingActor
from learner.base.learner import BatchLearner
from learner.base.learner import BatchLearner as UnrollLearner
from learner.base.settings import ActorCriticSettings, OffPolicySettings, UnrollSettings
from learner.base.twin_critics import TwinCriticActor as SACActor
from learner.batches import Batch, forward_over, outcomes_of
from learner.losses import batch_mean, explained_variance, policy_gradient_loss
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
from learner.sources.protocol import BatchSource
from learner.sources.replay import ReplaySource
from learner.training.trainer import Trainer
