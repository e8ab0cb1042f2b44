"""AIRL (Fu et al. 2018): GAIL with a discriminator that parts a reward from its shaping."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from actors.networks.discriminators import Discriminator
from actors.networks.distributions import clipped_gaussian
from actors.policies.base import ACTION, Policy
from learner.addons.adversary import new_scorer
from learner.algorithms.imitation.gail import GAILAdversary, GAILLearner, GAILSettings
from learner.algorithms.ppo import PPOActor
from learner.batches import Batch
from learner.protocol import Algorithm


class AIRLSettings(GAILSettings):
    reward_uses_actions: bool = False  # A reward of states alone holds under other dynamics.


class AIRLAdversary(GAILAdversary):
    @staticmethod
    def new_network(settings: Any, policy: Policy) -> Discriminator:
        reward = GAILAdversary.new_network(settings, policy).reward
        return Discriminator(reward, new_scorer(policy, settings.discriminator_hidden, False))

    def logits(self, steps: Batch) -> tuple[Tensor, list[Tensor]]:
        """g(s) + gamma h(s') - h(s) - log pi(a | s)"""
        policy, network, potential = self.policy, self.network, self.network.potential
        assert potential
        with torch.no_grad():
            outputs = policy(steps["observations"], want=ACTION)[0]["action"]
            if policy.actions.is_discrete:
                log_probs = policy.log_probs_and_entropy(outputs, steps["actions"])[0]
            else:  # Unclipped, an ever wider Gaussian would earn ever more.
                log_std = policy.get_parameter("log_std")
                log_probs = clipped_gaussian(outputs, steps["actions"], log_std, policy.actions)
        following = potential(policy.inputs(steps["next_observations"]))
        following = following.where(~steps["terminated"], network.absorbing_potential)
        present, (rewards, _) = potential(steps["inputs"]), super().logits(steps)
        return rewards + self.settings.gamma * following - present - log_probs, [rewards, present]

    def reward(self, logits: Tensor) -> Tensor:
        """log D - log(1 - D)"""
        return logits


class AIRLLearner(GAILLearner):
    adversary: ClassVar = AIRLAdversary


ALGORITHM = Algorithm(AIRLSettings, PPOActor, AIRLLearner)
