"""The settings that Ape-X and DQN share."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from actors.policies.base import Head, PolicySpec
from actors.settings import Count, NonNegative, Positive, Share
from learner.base.settings import GradientSettings, UnrollLength, linear_schedule
from learner.protocol import Plan, ReplayNeeds
from replay_server.shard import MAX_ALPHA, MAX_SAMPLES

_BUSY_SAMPLES_PER_INSERT = 4  # From here on, learning is over three quarters of all the work.


class QReplaySettings(GradientSettings):
    head: ClassVar[Head] = "q"
    serves_lstm: ClassVar = False
    copies: ClassVar[int]
    atari_min_size: ClassVar = 50_000

    unroll: UnrollLength = 16
    max_grad_norm: Positive = 10.0
    batch_size: Annotated[Count, Field(le=MAX_SAMPLES)] = 256
    samples_per_insert: Positive | None = 8.0
    n_step: Annotated[Count, Field(le=100)]
    double_q: bool
    dueling: bool
    prioritized: bool
    target_every: Count | None = 50
    layer_norm: bool = True
    priority_alpha: Annotated[NonNegative, Field(le=MAX_ALPHA)] = 0.6
    beta_start: Share = 0.4
    beta_steps: Count | None = 1_000_000
    error_clip: Positive | None = None
    optimizer: Literal["adam", "rmsprop"] = "adam"
    rmsprop_epsilon: Positive = 1e-5
    publish_every: Count = 4
    scored_share: Annotated[Share, Field(gt=0)] = 0.25
    score_epsilon: Share = 0.005

    def exploration(self, copies: NDArray, total: int, step: int) -> NDArray:
        """The epsilons of these env copies, out of `total`, after so many steps."""
        raise NotImplementedError

    def epsilons(self, copies: NDArray, total: int, step: int) -> tuple[NDArray, NDArray]:
        """Their epsilons, and which of them play for the score: the last ones, near-greedily."""
        epsilons = self.exploration(copies, total, step)
        scored = copies >= total - self.scored_envs(total)
        if total == 1:  # A lone copy must explore too.
            return epsilons, scored
        return np.where(scored, np.minimum(epsilons, self.score_epsilon), epsilons), scored

    def scored_envs(self, total: int) -> int:
        return max(1, min(total - 1, math.ceil(self.scored_share * total)))

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.optimizer == "adam":
            unused["rmsprop_epsilon"] = "algorithm.optimizer=rmsprop"
        elif not self.muon_lr:
            unused["momentum"] = "algorithm.optimizer=adam, or Muon"
        if not self.prioritized:
            keys = "priority_alpha", "beta_start", "beta_steps"
            unused |= dict.fromkeys(keys, "algorithm.prioritized=true")
        if not self.target_every:
            unused["double_q"] = "a target network, by algorithm.target_every"
        return unused

    def beta(self, step: int) -> float:
        return linear_schedule(self.beta_start, 1.0, self.beta_steps, step)

    def policy_options(self) -> dict[str, Any]:
        return {"dueling": self.dueling, "layer_norm": self.layer_norm}

    def plan(self, spec: PolicySpec) -> Plan:
        is_busy = (self.samples_per_insert or 0) >= _BUSY_SAMPLES_PER_INSERT
        return Plan(self.copies, True, "dominates" if is_busy else "overlaps", unroll=self.unroll)

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        alpha = self.priority_alpha if self.prioritized else 0.0
        return ReplayNeeds(alpha, self.atari_min_size if is_atari else 1000)
