"""DAgger (Ross et al. 2011): clone an expert's actions in the states that the learner gets into."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.agent import Arrays, Ids
from actors.envs.probe import EnvFacts
from actors.errors import InputError
from actors.policies.agents import PolicyAgent
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import Items
from actors.settings import Name, Positive, Whole
from learner.addons import expert
from learner.addons.cloning import cloning_loss, keep_spread
from learner.algorithms.imitation.bc import CloningSettings
from learner.base.actor import ReplayActor
from learner.base.learner import BatchLearner
from learner.base.settings import OffPolicySettings
from learner.batches import Batch
from learner.group import current_group
from learner.protocol import ActorContext, Algorithm, Setup
from learner.sources.dataset import DatasetSampler
from learner.sources.replay import Place, ReplaySource


class DAggerSettings(CloningSettings, OffPolicySettings):
    takes_dataset: ClassVar = "may"
    image_defaults: ClassVar = {"batch_size": 64, "lr": 3e-4, "samples_per_insert": 8.0}

    expert: Name
    expert_steps: Whole = 5000
    samples_per_insert: Positive | None = 32.0

    def unused_keys(self) -> dict[str, str]:
        keys = dict.fromkeys(("n_step", "prioritized"), "an algorithm that learns from rewards")
        return super().unused_keys() | keys

    def references(self) -> list[str]:
        return [self.expert] * expert.is_function(self.expert)

    def input_folders(self) -> list[str]:
        return super().input_folders() + [self.expert] * (not expert.is_function(self.expert))

    def check_env(self, facts: EnvFacts) -> None:
        super().check_env(facts)
        if expert.is_function(self.expert):
            expert.find_function(self.expert)
            return
        spec = expert.find_run(self.expert).spec
        fits = spec.fits(replace(spec, observations=facts.observations, actions=facts.actions))
        if not fits or (spec.masked and not facts.source.settings.action_mask):
            raise InputError(
                f"algorithm.expert: {self.expert} was trained on other spaces or masks than this "
                "env has. Use the env section of its config.yaml."
            )

    def shared(self, seed: int) -> Arrays:
        return (
            {}
            if expert.is_function(self.expert)
            else expert.as_arrays(expert.find_run(self.expert))
        )


class _Labelled:
    """Writes each observation with the expert's action."""

    def items(self, unroll: Unroll) -> Items:
        rows = {"observations": unroll.observations[:-1], "actions": unroll.extras["labels"]}
        streams = {name: array.swapaxes(0, 1) for name, array in rows.items()}
        return Items(streams, 1, None, unroll.valid.T, int(unroll.valid.sum()))


class _Supervised(PolicyAgent):
    """It records the expert's "labels", and with the chance `share` plays them."""

    teacher: expert.Expert
    actor: DAggerActor
    share = 0.0

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        self.teacher.begin(ids)

    def act(self, ids: Ids, observations: NDArray) -> tuple[NDArray, dict[str, Any]]:
        actions, extras = super().act(ids, observations)
        labels, playing = actions.copy(), self.actor.playing()
        if playing.any():
            labels[playing] = self.teacher.label(observations, playing)
        is_expert = self.actor.rng.random(len(ids)) < self.share
        actions[is_expert] = labels[is_expert]
        return actions, extras | {"labels": labels}


class DAggerActor(ReplayActor):
    def __init__(self, setup: Setup[DAggerSettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._agent = self._supervised = agent = _Supervised(self.policy, self.num_envs)
        seed, self._unaided_steps = int(self.rng.integers(2**63)), 0
        agent.actor = self
        agent.teacher = expert.Expert(self.settings.expert, setup.shared, self.policy.codecs, seed)

    def playing(self) -> NDArray[np.bool_]:
        return self._unroller.playing

    def make_writer(self) -> _Labelled:
        return _Labelled()

    def explore(self, place: Place) -> Unroll:
        steps = self.settings.expert_steps
        self._supervised.share = share = 1 - place.step / steps if place.step < steps else 0.0
        unroll = self.unroll()
        # An episode that the expert had a hand in says nothing about the policy.
        self._unaided_steps = 0 if share else self._unaided_steps
        unroll.episodes = [each for each in unroll.episodes if each.length <= self._unaided_steps]
        self._unaided_steps += 0 if share else len(unroll.valid)
        return unroll


class DAggerLearner(BatchLearner[DAggerSettings]):
    def make_source(self, setup: Setup[DAggerSettings]) -> ReplaySource:
        self._shown = setup.dataset and DatasetSampler(setup.dataset, self.policy, setup.seed)
        return ReplaySource(setup, self.policy, dict, self.rng)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        if self._shown:
            size, group = self.settings.batch_size, current_group()
            shown = self._shown.batch(self.version, size, group.shares(size)[group.rank])
            batch = {name: torch.cat([batch[name], each]) for name, each in shown.items()}
        metrics = self.train(batch)
        keep_spread(self.policy)
        return metrics

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        return (loss := cloning_loss(self.policy, batch)), {"policy_loss": loss}


ALGORITHM = Algorithm(DAggerSettings, DAggerActor, DAggerLearner)
