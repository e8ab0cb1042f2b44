"""GAIL (Ho and Ermon 2016): PPO, rewarded for steps that a discriminator takes for the expert's."""

from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from actors.envs.probe import EnvFacts
from actors.networks.discriminators import Discriminator
from actors.policies.base import Policy
from actors.settings import Count, NonNegative, Positive, Share
from learner.addons.addon import Addon
from learner.addons.adversary import Adversary, new_scorer
from learner.addons.cloning import refuse_reward_settings
from learner.algorithms.ppo import PPOActor, PPOLearner, PPOSettings
from learner.batches import Batch
from learner.protocol import Algorithm, Setup

Widths = Annotated[list[Annotated[Count, Field(le=4096)]], Field(max_length=8)]


class GAILSettings(PPOSettings):
    ray_defaults: ClassVar = {}  # The discriminator must see the present policy.
    serves_agents: ClassVar = False
    takes_dataset: ClassVar = "lossless"
    serves_lstm: ClassVar = False
    fixed_on_resume: ClassVar = ("discriminator_hidden", "reward_uses_actions")

    box_defaults: ClassVar = PPOSettings.box_defaults | {"epochs": 8, "lr": 5e-4}

    minibatch_steps: Count = 256
    muon_lr: NonNegative = 0.0
    muon_decay_steps: Count | None = None
    average_steps: Count | None = None
    gamma: Annotated[Share, Field(lt=1)] = 0.99
    scale_rewards: bool = False
    discriminator_hidden: Widths = [64, 64]  # noqa: RUF012
    discriminator_lr: Positive = 1e-3
    discriminator_epochs: Count = 1
    gradient_penalty: NonNegative = 0.1
    reward_uses_actions: bool = True
    bc_weight: NonNegative = 0.3
    bc_decay_steps: Count | None = None

    def check_env(self, facts: EnvFacts) -> None:
        refuse_reward_settings(self.name, facts.source.settings)

    def unused_keys(self) -> dict[str, str]:
        unused = {"scale_rewards": "an algorithm that learns from the env's rewards"}
        unused |= {} if self.bc_weight else {"bc_decay_steps": "an algorithm.bc_weight above 0"}
        return super().unused_keys() | unused


class GAILAdversary(Adversary):
    @staticmethod
    def new_network(settings: Any, policy: Policy) -> Discriminator:
        return Discriminator(
            new_scorer(policy, settings.discriminator_hidden, settings.reward_uses_actions)
        )

    def logits(self, steps: Batch) -> tuple[Tensor, list[Tensor]]:
        vectors = steps["vectors"] if self.settings.reward_uses_actions else None
        return (logits := self.network.reward(steps["inputs"], vectors)), [logits]

    def reward(self, logits: Tensor) -> Tensor:
        """-log(1 - D)"""
        return functional.softplus(logits)


class GAILLearner(PPOLearner):
    adversary: ClassVar[type[Adversary]] = GAILAdversary

    def make_addons(self, setup: Setup[Any]) -> dict[str, Addon]:
        assert setup.dataset
        adversary = self.adversary(self.settings, setup.dataset, self.policy, self.rng, setup.seed)
        return {"discriminator": adversary}


ALGORITHM = Algorithm(GAILSettings, PPOActor, GAILLearner)
