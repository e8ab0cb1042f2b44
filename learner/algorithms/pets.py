"""PETS (Chua et al. 2018): learn an ensemble model of the env, and plan through it."""

from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from actors.errors import InputError
from actors.networks.normalization import Moments
from actors.policies.base import PolicySpec
from actors.policies.planning import PlanningPolicy
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import to_transitions
from actors.settings import Count, Positive, Share
from learner.base.actor import ReplayActor
from learner.base.learner import BatchLearner
from learner.base.settings import BatchSize, OffPolicySettings, UnrollLength
from learner.batches import Batch
from learner.protocol import Algorithm, Plan, ReplayNeeds, Setup
from learner.sources.replay import Place, ReplaySource

_RANDOM_STEPS = 400


class PETSSettings(OffPolicySettings):
    head: ClassVar = "planning"
    serves_discrete_actions: ClassVar = False
    fixed_on_resume: ClassVar = ("ensemble", "horizon", "candidates", "iterations", "gamma")
    total_envs: ClassVar = 4

    gamma: Annotated[Share, Field(gt=0)] = 0.99
    lr: Positive = 3e-3
    unroll: UnrollLength = 8
    batch_size: BatchSize = 128
    samples_per_insert: Positive | None = 256.0
    ensemble: Annotated[Count, Field(le=32)] = 4
    horizon: Annotated[Count, Field(le=200)] = 20
    candidates: Annotated[Count, Field(ge=4, le=10_000)] = 32
    iterations: Annotated[Count, Field(le=20)] = 2

    def unused_keys(self) -> dict[str, str]:
        keys = dict.fromkeys(
            ("n_step", "prioritized", "muon_lr"), "an algorithm that learns values"
        )
        return super().unused_keys() | keys

    def policy_options(self) -> dict[str, Any]:
        return {"options": {key: getattr(self, key) for key in self.fixed_on_resume}}

    def plan(self, spec: PolicySpec) -> Plan:
        if spec.network != "mlp" or spec.activation != "auto" or spec.observation_codec().images:
            raise InputError(
                "pets models vectors of features, with an mlp of its own activation. Remove "
                "network.name and network.activation; for images, use sac."
            )
        if self.transfer and self.transfer.freeze_torso:
            raise InputError("algorithm.transfer.freeze_torso: pets has no torso. Remove it.")
        return Plan(self.total_envs, True, "overlaps", unroll=self.unroll, step_cost=4.0)

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        return ReplayNeeds(0.0, _RANDOM_STEPS)


class PETSActor(ReplayActor):
    def explore(self, place: Place) -> Unroll:
        if self.version:
            return self.unroll()
        return self.unroll(lambda plans: self.rng.uniform(-1, 1, plans.shape).astype(np.float32))

    def return_moments(self, unroll: Unroll) -> Moments:
        return Moments.of(unroll.rewards.ravel())  # The model foresees single rewards.


class PETSLearner(BatchLearner[PETSSettings]):
    policy: PlanningPolicy

    def make_source(self, setup: Setup[PETSSettings]) -> ReplaySource:
        return ReplaySource(
            setup, self.policy, partial(to_transitions, frame_stack=1, gamma=1.0), self.rng
        )

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, members, goes_on = self.policy, self.settings.ensemble, batch["discounts"]
        inputs, rewards = (
            policy.inputs(batch["observations"]),
            batch["returns"] / policy.reward_scale.unit,
        )
        outcomes = functional.pad(policy.inputs(batch["next_observations"]) - inputs, (0, 1))
        outcomes[:, -1] = rewards
        given = (each.expand(members, -1, -1) for each in (inputs, batch["actions"]))
        means, log_stds, end_logits = policy.model(*given)
        # The observation after a termination may be anything.
        counts = functional.pad(goes_on[:, None].expand_as(inputs), (0, 1), value=1.0)
        errors, stds = (means - outcomes) * counts, log_stds.exp()
        # Weighted by the deviation (Seitzer et al. 2022), or what is hard would be taken for noise.
        surprise = (stds.detach() * (0.5 * (errors / stds).square() + log_stds * counts)).mean()
        ending = functional.binary_cross_entropy_with_logits(
            -end_logits, goes_on.expand(members, -1)
        )
        return surprise + 0.1 * ending, {
            "model_loss": surprise,
            "model_error": errors.detach()[..., :-1].square().mean().sqrt(),
            "model_disagreement": means.detach()[..., :-1].std(0, correction=0).mean(),
        }


ALGORITHM = Algorithm(PETSSettings, PETSActor, PETSLearner)
