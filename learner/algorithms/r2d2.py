"""R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, which learns from stored sequences."""

from typing import Any, ClassVar, Self

import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from actors.networks.rescaling import rescale
from actors.policies.base import ACTION, Heads, Policy
from actors.rollouts.sequences import SequenceWriter
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import LEAST_PRIORITY, ReplayWriter
from actors.settings import Count, Positive, Share, Whole
from actors.spaces.frames import restack
from learner.algorithms.apex import ApexSettings
from learner.algorithms.dqn import DQNActor, DQNLearner
from learner.base.settings import Alpha, BatchSize, NStep, UnrollLength
from learner.batches import Batch, outcomes_of
from learner.losses import td_loss
from learner.protocol import Algorithm, ReplayNeeds, Setup
from learner.returns import n_step_returns
from learner.sources.replay import ReplaySource

_STEP_KEYS = "actions", "rewards", "terminated", "truncated", "valid"


class R2D2Settings(ApexSettings):
    head: ClassVar = "rescaled_q"
    serves_lstm: ClassVar = True
    needs_lstm: ClassVar = True
    fixed_on_resume: ClassVar = ("unroll", "burn_in", "dueling", "layer_norm", "optimizer")
    image_defaults: ClassVar = {"samples_per_insert": 2.0, "batch_size": 16, "lr": 4e-4}

    lr: Positive = 3e-3
    unroll: UnrollLength = 32
    burn_in: Whole = 8
    batch_size: BatchSize = 32
    n_step: NStep = 5
    target_every: Count | None = 25
    priority_alpha: Alpha = 0.9
    priority_max_share: Share = 0.9
    beta_start: Share = 0.6

    @model_validator(mode="after")
    def _burn_in_fits(self) -> Self:
        if self.burn_in > self.unroll:
            raise ValueError(
                f"algorithm.burn_in ({self.burn_in}) is longer than the sequence, which is "
                f"algorithm.unroll ({self.unroll}). Lower burn_in, or raise unroll."
            )
        return self

    def unused_keys(self) -> dict[str, str]:
        unused = {} if self.prioritized else {"priority_max_share": "algorithm.prioritized=true"}
        return super().unused_keys() | unused

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        return super().replay_needs(is_atari)._replace(steps_per_item=self.unroll)

    def errors(self, steps: Batch, policy: Policy, rescaled: Tensor, next_values: Tensor) -> Tensor:
        """[T, B], of the rescaled Q values [T, B, A] of the actions taken. Invalid steps get 0."""
        returns = n_step_returns(outcomes_of(steps, policy), next_values, self.gamma, self.n_step)
        taken = rescaled.gather(2, steps["actions"][..., None])[..., 0]
        return (rescale(returns) - taken).where(steps["valid"], 0.0)

    def priorities(self, errors: Tensor, valid: Tensor) -> Tensor:
        """A mean over so many steps would hide the one that matters, so it leans to the maximum."""
        sizes = errors.detach().abs()
        means = sizes.sum(0) / valid.sum(0).clamp(min=1)
        return means.lerp(sizes.amax(0), self.priority_max_share) + LEAST_PRIORITY


class R2D2Actor(DQNActor):
    def make_writer(self) -> ReplayWriter:
        self._agent.records_states = True
        return SequenceWriter(self.policy.spec.frame_stack, self.settings.burn_in, self._priorities)

    def _priorities(self, unroll: Unroll) -> NDArray:
        policy, settings = self.policy, self.settings
        steps = {name: policy.on_device(array) for name, array in unroll.steps().items()}
        q_values, values = (policy.on_device(unroll.extras[key]) for key in ("action", "value"))
        errors = settings.errors(steps, policy, rescale(q_values), values[1:])
        return settings.priorities(errors, steps["valid"]).numpy(force=True)


class R2D2Learner(DQNLearner):
    settings: R2D2Settings

    def make_source(self, setup: Setup[Any]) -> ReplaySource:
        return ReplaySource(setup, self.policy, dict, self.rng)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        settings, stack = self.settings, self.policy.spec.frame_stack
        steps = {name: batch[name].T for name in _STEP_KEYS}
        frames, first = batch["frames"].transpose(0, 1), batch["first"].T
        sequences = restack(frames, first) if stack > 1 else frames, first, batch["state"][:, 0]
        heads = self.after_burn_in(self.policy, *sequences)
        with torch.no_grad():
            judged = self.after_burn_in(self.target, *sequences) if settings.target_every else heads
            choices = (heads if settings.double_q else judged)["action"][1:].argmax(2, keepdim=True)
            next_values = judged["action"][1:].gather(2, choices)[..., 0]
        errors = settings.errors(steps, self.policy, heads["rescaled"][:-1], next_values)
        valid = steps["valid"]
        loss = td_loss(errors, batch["weights"], settings.error_clip) / valid.float().mean()
        return loss, {
            "value_loss": loss,
            "q_mean": next_values.mean() * self.policy.reward_scale.unit,
            "priorities": settings.priorities(errors, valid),
        }

    def after_burn_in(self, network: Policy, seen: Tensor, first: Tensor, state: Any) -> Heads:
        """The heads [T + 1, B, ...]. The steps before them only bring the state up to date."""
        if skipped := self.settings.burn_in:
            with torch.no_grad():
                _, state = network(seen[:skipped].flatten(0, 1), state, first[:skipped], ACTION)
        heads, _ = network(seen[skipped:].flatten(0, 1), state, first[skipped:], ACTION)
        return {name: each.unflatten(0, first[skipped:].shape) for name, each in heads.items()}


ALGORITHM = Algorithm(R2D2Settings, R2D2Actor, R2D2Learner)
