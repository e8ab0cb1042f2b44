"""Behavioural cloning (Pomerleau 1988): supervised learning of a dataset's actions."""

import math
from typing import Annotated, Any, ClassVar, Never

import torch
from pydantic import Field
from torch import Tensor

from actors.envs.probe import EnvFacts
from actors.policies.base import PolicySpec
from actors.seeds import stream
from actors.settings import Positive, Share
from learner.addons.cloning import cloning_loss, keep_spread, refuse_reward_settings
from learner.base.learner import BatchLearner
from learner.base.settings import BatchSize, Transferring, require_even_split
from learner.batches import Batch
from learner.protocol import ActorContext, Algorithm, Plan, Setup
from learner.sources.dataset import DatasetSampler, DatasetSource

_MOST_HELD_OUT_STEPS, _HELD_OUT_BATCHES, _HELD_OUT_EVERY = 10_000, 4, 100


class CloningSettings(Transferring):
    """What behavioural cloning and DAgger share."""

    head: ClassVar = "actor_critic"

    max_grad_norm: Positive = 10.0
    scale_rewards: bool = False

    def unused_keys(self) -> dict[str, str]:
        keys = dict.fromkeys(("gamma", "scale_rewards"), "an algorithm that learns from rewards")
        return super().unused_keys() | keys

    def check_env(self, facts: EnvFacts) -> None:
        refuse_reward_settings(self.name, facts.source.settings)

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "none"}


class BCSettings(CloningSettings):
    takes_dataset: ClassVar = "must"
    acts_on_gpus: ClassVar = False
    fixed_on_resume: ClassVar = ("held_out_share",)
    image_defaults: ClassVar = {"batch_size": 64, "lr": 3e-4}

    batch_size: BatchSize = 256
    held_out_share: Annotated[Share, Field(le=0.5)] = 0.1

    def plan(self, spec: PolicySpec) -> Plan:
        # An mlp is slower on both of two cores than on one, which leaves the other to evaluate.
        return Plan(0, False, "overlaps" if spec.network == "mlp" else "dominates", step_cost=0.3)

    def require_split(self, learners: int) -> None:
        require_even_split(self.batch_size, learners)


class BCLearner(BatchLearner[BCSettings]):
    def make_source(self, setup: Setup[BCSettings]) -> DatasetSource:
        """Whole episodes are held out, since a step is much like its neighbours."""
        dataset = setup.dataset
        assert dataset
        order = stream(setup.seed, 4).permutation(len(dataset.lengths)).tolist()
        enough = int(dataset.lengths[order].cumsum().searchsorted(_MOST_HELD_OUT_STEPS)) + 1
        count = min(enough, math.floor(self.settings.held_out_share * len(order) + 0.5))
        count = min(count, len(order) - 1)
        self._held_out = (
            DatasetSampler(dataset, self.policy, setup.seed, order[:count]) if count else None
        )
        sampler = DatasetSampler(dataset, self.policy, setup.seed, order[count:])
        return DatasetSource(sampler, dataset, self.policy, self.settings.batch_size)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        metrics = self.train(batch)
        keep_spread(self.policy)
        if self._held_out and (not self.version or (self.version + 1) % _HELD_OUT_EVERY == 0):
            batches = (
                self._held_out.batch(n, self.settings.batch_size) for n in range(_HELD_OUT_BATCHES)
            )
            with torch.no_grad():
                losses = [cloning_loss(self.policy, each) for each in batches]
            metrics["held_out_loss"] = torch.stack(losses).mean()
        return metrics

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        return (loss := cloning_loss(self.policy, batch)), {"policy_loss": loss}


def _no_actor(setup: Setup[BCSettings], context: ActorContext) -> Never:
    raise TypeError("bc has no actors.")


ALGORITHM = Algorithm(BCSettings, _no_actor, BCLearner)
