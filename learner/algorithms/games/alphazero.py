"""AlphaZero (Silver et al. 2018), by default with Gumbel's root (Danihelka et al. 2022).

With a dataset and rollouts it is AlphaGo in small: it imitates recorded games first.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from actors.agent import Arrays
from actors.games.facts import GameFacts
from actors.games.symmetries import Symmetry
from actors.policies.searching import AlphaZeroPolicy, from_mover
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import Items
from actors.settings import Count, NonNegative, Positive, Share
from learner.base.actor import ReplayActor
from learner.base.learner import BatchLearner
from learner.base.self_play import Backlog, MCTSSettings, SelfPlayActor
from learner.base.settings import BatchSize, UnrollLength
from learner.batches import Batch
from learner.protocol import Algorithm, Order, ReplayNeeds, Setup
from learner.sources.dataset import DatasetSampler
from learner.sources.replay import ReplaySource


class AlphaZeroSettings(MCTSSettings):
    head: ClassVar = "alphazero"
    takes_dataset: ClassVar = "may"
    network_defaults: ClassVar = {"hidden": [256, 256]}
    total_envs: ClassVar = 256

    gamma: Share = 1.0
    scale_rewards: bool = False
    lr: Positive = 5e-4
    muon_lr: NonNegative = 2e-3
    unroll: UnrollLength = 4
    batch_size: BatchSize = 512
    samples_per_insert: Positive | None = 3.0
    value_lambda: Share = 0.7
    symmetries: bool = True
    rollout_weight: Share = 0.0
    imitation_updates: Count = 300

    @classmethod
    def defaults_for(cls, game: GameFacts) -> dict[str, Any]:
        """A value target looks a sixth of a game ahead, or results would spread too slowly."""
        return {"value_lambda": round(max(0.5, 1 - 6 / max(1, game.mean_length)), 2)}

    def unused_keys(self) -> dict[str, str]:
        keys = dict.fromkeys(("n_step", "gamma", "scale_rewards"), "an env that has rewards")
        return super().unused_keys() | keys

    def keys_for_a_dataset(self) -> list[str]:
        is_changed = self.imitation_updates != type(self).model_fields["imitation_updates"].default
        return ["imitation_updates"] * is_changed

    def policy_options(self) -> dict[str, Any]:
        return {
            "search": super().policy_options()["search"] | {"rollout_weight": self.rollout_weight}
        }

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        return ReplayNeeds(0.0, 2000, default_capacity=300_000)


class PositionWriter:
    """An item is a position, with the search's policy and the returns counted from its mover."""

    def __init__(self, value_lambda: float) -> None:
        self._backlog = Backlog(1.0, value_lambda)

    def items(self, unroll: Unroll) -> Items | None:
        columns = {name: unroll.extras[name] for name in ("policy", "players")}
        rows = self._backlog.add(unroll, columns | {"observations": unroll.observations[:-1]})
        rows["returns"] = from_mover(rows["returns"], rows.pop("players"))
        keep = np.ones((1, count := len(rows["returns"])), bool)
        return Items({k: v[None] for k, v in rows.items()}, 1, None, keep, count) if count else None


class AlphaZeroActor(SelfPlayActor, ReplayActor):
    def make_writer(self) -> PositionWriter:
        return PositionWriter(self.settings.value_lambda)


def turned(symmetries: Sequence[Symmetry], rng: np.random.Generator, sample: Arrays) -> Arrays:
    """Each position as it is or under one of the symmetries, with equal chances."""
    rows = {name: np.array(each) for name, each in sample.items()}
    choices = rng.integers(len(symmetries) + 1, size=len(rows["policy"]))
    for number, (features, actions) in enumerate(symmetries):
        (own,), with_mask = (
            (choices == number).nonzero(),
            np.append(features, actions + len(features)),
        )
        rows["observations"][own] = rows["observations"][own].take(with_mask, 1)
        rows["policy"][own] = rows["policy"][own].take(actions, 1)
    return rows


class AlphaZeroLearner(BatchLearner[AlphaZeroSettings]):
    policy: AlphaZeroPolicy

    def make_source(self, setup: Setup[AlphaZeroSettings]) -> ReplaySource:
        game, dataset = setup.source.game, setup.dataset
        assert game
        self._recorded = DatasetSampler(dataset, self.policy, setup.seed) if dataset else None
        if dataset and self.policy.normalizer.enabled:
            self.policy.normalizer.update(dataset.moments)
        symmetries = game.symmetries if self.settings.symmetries else []
        decode = partial(turned, symmetries, self.rng.spawn(1)[0])
        return ReplaySource(setup, self.policy, decode, self.rng)

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        if self._recorded and not self.version:
            self._imitate(self._recorded)
        self._recorded = None
        return super().orders(actors)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        heads, _ = self.policy(batch["observations"])
        policy_loss = -(batch["policy"] * heads["action"].log_softmax(1)).sum(1).mean()
        if "returns" not in batch:
            return policy_loss, {"policy_loss": policy_loss}
        errors = (heads["values"] - batch["returns"]) / (self.policy.max_return or 1)
        value_loss = errors.square().mean()
        total = policy_loss + self.settings.value_weight * value_loss
        return total, {"policy_loss": policy_loss, "value_loss": value_loss}

    def _imitate(self, recorded: DatasetSampler) -> None:
        """Before the first game. Values are left to rollouts and self-play."""
        for number in range(self.settings.imitation_updates):
            if self._should_stop():
                break
            batch = recorded.batch(number, self.settings.batch_size)
            moves = functional.one_hot(batch.pop("actions"), self.policy.actions.size)
            self.trainers["policy"].train(batch | {"policy": moves.float()}, 0)


ALGORITHM = Algorithm(AlphaZeroSettings, AlphaZeroActor, AlphaZeroLearner)
