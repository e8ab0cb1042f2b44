"""DQN (Mnih et al. 2015): Q-learning from a replay buffer, towards a target network."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from actors.policies.base import ACTION, Policy
from actors.policies.exploration import epsilon_greedy
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import LEAST_PRIORITY, to_transitions
from actors.settings import Count, Positive, Share
from learner.base.actor import ReplayActor
from learner.base.hindsight import Hindsight
from learner.base.learner import BatchLearner
from learner.base.settings import AnnealedEpsilon, OffPolicySettings
from learner.batches import Batch
from learner.losses import td_loss
from learner.protocol import Algorithm, Setup
from learner.sources.replay import Place, ReplaySource


class QLearningSettings(OffPolicySettings):
    """All but how to explore, in which Ape-X differs."""

    head: ClassVar[str] = "q"
    serves_box_actions: ClassVar = False
    fixed_on_resume: ClassVar[tuple[str, ...]] = ("n_step", "dueling", "layer_norm", "optimizer")

    double_q: bool = False
    dueling: bool = False
    target_every: Count | None = 50
    layer_norm: bool = True
    error_clip: Positive | None = None
    optimizer: Literal["adam", "rmsprop"] = "adam"
    rmsprop_epsilon: Positive = 1e-5
    scored_share: Annotated[Share, Field(gt=0)] = 0.25
    score_epsilon: Share = 0.005

    def exploration(self, envs: NDArray, total: int, step: int) -> NDArray:
        """The epsilons of these envs, out of `total`, after so many steps."""
        raise NotImplementedError

    def epsilons(self, envs: NDArray, total: int, step: int) -> tuple[NDArray, NDArray]:
        """Their epsilons, and which of them play for the score: the last ones, near-greedily."""
        epsilons = self.exploration(envs, total, step)
        scored = envs >= total - self.scored_envs(total)
        is_capped = scored & (total > 1)  # A lone env must explore too.
        return np.where(is_capped, np.minimum(epsilons, self.score_epsilon), epsilons), scored

    def scored_envs(self, total: int) -> int:
        return max(1, min(total - 1, math.ceil(self.scored_share * total)))

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.optimizer == "adam":
            unused["rmsprop_epsilon"] = "algorithm.optimizer=rmsprop"
        elif not self.muon_lr:
            unused["momentum"] = "algorithm.optimizer=adam, or Muon"
        if not self.target_every:
            unused["double_q"] = "a target network, by algorithm.target_every"
        return unused

    def policy_options(self) -> dict[str, Any]:
        return {"dueling": self.dueling, "layer_norm": self.layer_norm}


class DQNSettings(AnnealedEpsilon, QLearningSettings, Hindsight):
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

    @property
    def network_defaults(self) -> dict[str, Any]:  # type: ignore[override]
        """To compare a goal with a state takes units for each of its features."""
        return {"hidden": [256]} if self.relabels else super().network_defaults

    def exploration(self, envs: NDArray, total: int, step: int) -> NDArray:
        return np.full(len(envs), self.epsilon(step))


class DQNActor(ReplayActor):
    records_values = True  # From which the writer works out first priorities

    def explore(self, place: Place) -> Unroll:
        # Actors' envs interleave, so that losing one actor thins the range of epsilons evenly.
        envs = np.arange(self.num_envs) * place.actors + place.rank
        epsilons, scored = self.settings.epsilons(envs, len(envs) * place.actors, place.step)
        unroll = self.unroll(lambda q_values: epsilon_greedy(q_values, epsilons, self.rng))
        played = zip(unroll.episodes, unroll.episode_envs, strict=True)
        unroll.episodes = [episode for episode, env in played if scored[env]]
        return unroll


def _q_values(network: Policy, observations: Tensor) -> Tensor:
    return network(observations, want=ACTION)[0]["action"]


class DQNLearner(BatchLearner[QLearningSettings]):
    def __init__(self, setup: Setup[QLearningSettings], device: str) -> None:
        super().__init__(setup, device)
        if self.settings.optimizer == "rmsprop":
            self.trainers["policy"].optimizer.rmsprop_epsilon = self.settings.rmsprop_epsilon
        self.networks["target"] = self.target = setup.new_policy(device=device)
        self.target.requires_grad_(False).load_state_dict(self.policy.state_dict())

    def make_source(self, setup: Setup[QLearningSettings]) -> ReplaySource:
        stack, gamma = setup.spec.frame_stack, self.settings.gamma
        decode = partial(to_transitions, frame_stack=stack, gamma=gamma)
        return ReplaySource(setup, self.policy, decode, self.rng)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        if self.settings.target_every and self.version % self.settings.target_every == 0:
            self.target.load_state_dict(self.policy.state_dict())
        return self.train(batch)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        taken = _q_values(self.policy, batch["observations"]).gather(1, batch["actions"])[:, 0]
        errors = self.targets(batch) - taken
        loss = td_loss(errors, batch["weights"], self.settings.error_clip)
        return loss, {
            "value_loss": loss,
            "q_mean": taken.detach().mean() * self.policy.reward_scale.unit,
            "priorities": errors.detach().abs() + LEAST_PRIORITY,
        }

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        settings, following = self.settings, batch["next_observations"]
        q_values = _q_values(self.target if settings.target_every else self.policy, following)
        # Double Q-learning (van Hasselt et al. 2016): one network chooses, and the other values.
        is_double = settings.double_q and settings.target_every
        choices = _q_values(self.policy, following) if is_double else q_values
        future = q_values.gather(1, choices.argmax(1, keepdim=True))[:, 0]
        return batch["returns"] / self.policy.reward_scale.unit + batch["discounts"] * future


ALGORITHM = Algorithm(DQNSettings, DQNActor, DQNLearner)
