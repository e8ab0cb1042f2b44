"""MuZero (Schrittwieser et al. 2020): AlphaZero's search, through a model that it learns.

Value targets rest on the newest network, as in MuZero Reanalyse, and the model is also trained to
foresee the hidden states of the real observations, as in EfficientZero (Ye et al. 2021).
"""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from actors.envs.probe import EnvFacts
from actors.errors import InputError
from actors.policies.base import PolicySpec
from actors.policies.muzero import MuZeroPolicy
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import Items, Streams
from actors.settings import Count, NonNegative, Positive, Share
from learner.base.actor import ReplayActor
from learner.base.learner import BatchLearner
from learner.base.self_play import MCTSSettings, SelfPlayActor, Simulations, returns_by_seat
from learner.base.settings import BatchSize, NStep, UnrollLength
from learner.batches import Batch
from learner.losses import masked_mean
from learner.protocol import Algorithm, Plan, ReplayNeeds, Setup
from learner.sources.replay import ReplaySource

_ENVS = 16  # In a Gymnasium env, whose steps are what is scarce


class MuZeroSettings(MCTSSettings):
    head: ClassVar = "muzero"
    serves_envs: ClassVar = True
    fixed_on_resume: ClassVar = ("n_step", "model_steps")
    network_defaults: ClassVar = {"hidden": [128, 128]}
    total_envs: ClassVar = 128
    opening_share: ClassVar = 0.7  # Its model must also learn what only bad play leads to.
    game_defaults: ClassVar = {
        "gamma": 1.0,
        "scale_rewards": False,
        "samples_per_insert": 2.0,
        "n_step": 2,
        "value_lambda": 0.5,
        "unroll": 8,
        "play_simulations": 100,
        "average_steps": 20_000,
        "batch_size": 256,
        "muon_lr": 3e-3,
        "consistency_weight": 0.2,
    }

    play_simulations: Simulations = 16
    lr: Positive = 1e-3
    muon_lr: NonNegative = 1e-3
    batch_size: BatchSize = 128
    samples_per_insert: Positive | None = 8.0
    unroll: UnrollLength = 16
    average_steps: Count | None = 2000
    n_step: NStep = 8
    model_steps: Annotated[Count, Field(le=32)] = 4
    value_lambda: Share = 0.9
    consistency_weight: NonNegative = 1.0

    @property
    def window(self) -> int:
        return self.model_steps + self.n_step + 1

    def check_env(self, facts: EnvFacts) -> None:
        super().check_env(facts)
        if facts.source.game and self.scale_rewards:
            raise InputError("algorithm.scale_rewards would be ignored in a game. Remove it.")

    def plan(self, spec: PolicySpec) -> Plan:
        plan = super().plan(spec)
        return plan if spec.game else plan._replace(copies=_ENVS, shared_out=True)

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        return ReplayNeeds(0.0, 1000, default_capacity=100_000)


class WindowWriter:
    """An item is a step and those that follow it in its env, whether or not its episode ends."""

    def __init__(self, window: int) -> None:
        self._streams = Streams(window)

    def items(self, unroll: Unroll) -> Items:
        new = unroll.steps() | {"observations": unroll.observations[:-1]}
        new |= {name: unroll.extras[name] for name in ("policy", "players", "payoffs")}
        del new["rewards"]
        rows = self._streams.extend(new)
        keep = rows["valid"][:, : len(unroll.valid)]
        return Items(rows, self._streams.window, None, keep, int(keep.sum()))


class MuZeroActor(SelfPlayActor, ReplayActor):
    def make_writer(self) -> WindowWriter:
        return WindowWriter(self.settings.window)


def _rolled(values: Tensor, seats: Tensor) -> Tensor:
    """[..., players], beginning with the column of each row's seat."""
    count = values.shape[-1]
    return values.gather(-1, (torch.arange(count, device=seats.device) + seats[..., None]) % count)


def targets(steps: Batch, values: Tensor, settings: MuZeroSettings) -> Batch:
    """For windows [W, B], given the `values` [W, B, players] counted from each row's mover.

    After a termination the model is to foresee nothing more. After a time limit it has no loss.
    """
    players, depth = steps["players"], settings.model_steps
    endings = steps["terminated"] | steps["truncated"]
    is_real = endings.cumsum(0) == endings
    is_absorbed = (steps["terminated"] & is_real).any(0) & ~is_real
    earlier = {name: each[:-1] for name, each in steps.items()}
    returns = returns_by_seat(
        earlier, _rolled(values, -players), settings.gamma, settings.value_lambda
    )
    found = {
        "is_real": is_real,
        "counts": is_real | is_absorbed,
        "values": _rolled(returns, players[:-1]).where(is_real[:-1, :, None], 0.0),
        "rewards": _rolled(steps["payoffs"], players).where(is_real[..., None], 0.0),
        "shifts": (players[1:] - players[:-1]) % values.shape[-1],
    }
    return {name: each[: depth + 1] for name, each in found.items()}


class MuZeroLearner(BatchLearner[MuZeroSettings]):
    policy: MuZeroPolicy

    def make_source(self, setup: Setup[MuZeroSettings]) -> ReplaySource:
        return ReplaySource(setup, self.policy, dict, self.rng)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, settings, depth = self.policy, self.settings, self.settings.model_steps
        steps = {name: each.transpose(0, 1) for name, each in batch.items() if name != "weights"}
        steps["payoffs"] = steps["payoffs"] / policy.reward_scale.unit
        inputs = policy.observations.split(steps["observations"])[0]
        with torch.no_grad():
            real = policy.represent(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
            due = targets(steps, policy.values(real), settings)
            is_real, counts = due["is_real"], due["counts"]
            taken = steps["actions"][: depth + 1]
            actions = taken.where(is_real, torch.randint_like(taken, policy.actions.size))
        imagined = [(first := policy.represent(inputs[0]), first, first)]
        for step in range(depth):  # Halving the gradient keeps its sum bounded, as in the paper.
            last = imagined[-1][0]
            imagined.append(policy.imagine(last.lerp(last.detach(), 0.5), actions[step]))
        hidden = torch.stack([each[0] for each in imagined])
        rewards, shifts = (torch.stack([each[n] for each in imagined[1:]]) for n in (1, 2))

        def squared(outputs: Tensor, wanted: Tensor, valid: Tensor) -> Tensor:
            return masked_mean(
                ((outputs - wanted) / (policy.max_return or 1)).square().mean(-1), valid
            )

        log_probs = policy.action_head(hidden).log_softmax(-1)
        surprise = functional.cross_entropy(
            shifts.movedim(-1, 1), due["shifts"][:-1], reduction="none"
        )
        drift = (hidden[1:] - real[1 : depth + 1]).square().mean(-1)
        losses = {
            "policy_loss": -masked_mean(
                (steps["policy"][: depth + 1] * log_probs).sum(-1), is_real
            ),
            "value_loss": squared(policy.values(hidden), due["values"], counts),
            "reward_loss": squared(rewards, due["rewards"][:-1], counts[:-1]),
            "model_loss": masked_mean(surprise + settings.consistency_weight * drift, is_real[1:]),
        }
        weighted = (settings.value_weight - 1) * losses["value_loss"]
        return sum(losses.values(), weighted), losses


ALGORITHM = Algorithm(MuZeroSettings, MuZeroActor, MuZeroLearner)
