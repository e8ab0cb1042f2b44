"""Batches drawn from a dataset, of which only a bounded part is in memory at a time."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.datasets.episodes import Dataset
from actors.policies.base import Policy
from actors.seeds import stream
from actors.transfers import upload
from learner.batches import Batch
from learner.checkpoints import State
from learner.group import current_group
from learner.protocol import Packet

# Episodes are read in random groups of about this size, and each step is drawn so often from one.
_GROUP_STEPS, _GROUP_BYTES, _DRAWS = 1 << 16, 512 << 20, 4
_SEED_KEY, _BATCHES_PER_SEEDING = 3, 32


class DatasetSampler:
    """A batch depends only on its number. So every learner, and a resumed run, draws the same."""

    def __init__(
        self, dataset: Dataset, policy: Policy, seed: int, episodes: Sequence[int] | None = None
    ) -> None:
        self._dataset, self._policy, self._seed = dataset, policy, seed
        self._episodes = np.arange(len(dataset.lengths)) if episodes is None else np.array(episodes)
        self.total_steps = int(dataset.lengths[self._episodes].sum())
        most = min(_GROUP_STEPS, _GROUP_BYTES / policy.observations.nbytes)
        self._groups = min(len(self._episodes), math.ceil(self.total_steps / most))
        self._turn, self._epoch = (-1, -1), -1
        self._held: Arrays = {}
        self._block = -1, 0
        self._draws: NDArray = np.empty(0)

    def batch(
        self, number: int, size: int, share: range | None = None, whole: bool = False
    ) -> Batch:
        """The "observations" and "actions"; if `whole`, "next_observations" and "terminated"."""
        if (turn := self._turn_at(number * size // _DRAWS)) != self._turn:
            self._turn, self._held = turn, {}  # Freed first, so that two are never held.
            self._held = self._read(np.sort(self._members[turn[1]]))
        held = self._held
        block, place = divmod(number, _BATCHES_PER_SEEDING)
        if self._block != (block, size):
            rng, self._block = stream(self._seed, _SEED_KEY, 0, block), (block, size)
            self._draws = rng.random((_BATCHES_PER_SEEDING, size))
        rows = (self._draws[place] * len(held["actions"])).astype(np.intp)
        rows = rows if share is None else rows[share.start : share.stop]
        places = held["places"][rows]
        arrays = {
            "observations": held["frames"].take(places, 0),
            "actions": held["actions"].take(rows, 0),
        }
        if whole:
            arrays |= {"next_observations": held["frames"].take(places + 1, 0)}
            arrays |= {"terminated": held["terminated"][rows]}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return upload(tensors, self._policy.flat.device)

    def _turn_at(self, position: int) -> tuple[int, int]:
        """The epoch and the group. Each has a turn in proportion to its steps."""
        epoch, position = divmod(position, self.total_steps) if self._groups > 1 else (0, 0)
        if epoch != self._epoch:
            shuffled = stream(self._seed, _SEED_KEY, 1, epoch).permutation(self._episodes)
            self._epoch, self._members = epoch, np.array_split(shuffled, self._groups)
            self._ends = list(
                accumulate(self._dataset.lengths[each].sum() for each in self._members)
            )
        return epoch, bisect(self._ends, position)

    def _read(self, numbers: NDArray) -> Arrays:
        lengths, frames, actions = self._dataset.lengths[numbers], None, []
        ends, terminated = lengths.cumsum(), np.zeros(lengths.sum(), bool)
        episodes = self._dataset.read(numbers.tolist(), self._policy.codecs)
        for i, (seen, chosen, is_terminal, _) in enumerate(episodes):
            if frames is None:
                frames = np.empty((ends[-1] + len(ends), *seen.shape[1:]), seen.dtype)
            frames[ends[i] + i - lengths[i] : ends[i] + i + 1] = seen
            terminated[ends[i] - 1] = is_terminal
            actions.append(chosen)
        assert frames is not None
        # Each episode has one more observation than steps.
        places = np.arange(ends[-1]) + np.arange(len(ends)).repeat(lengths)
        return {
            "frames": frames,
            "places": places,
            "actions": np.concatenate(actions),
            "terminated": terminated,
        }


class DatasetSource:
    """For a run without actors."""

    publish_every, may_lag = 1, True

    def __init__(
        self, sampler: DatasetSampler, dataset: Dataset, policy: Policy, size: int
    ) -> None:
        self._sampler, self._dataset, self._policy, self._size = sampler, dataset, policy, size
        self.steps = 0

    def take(self, version: int) -> list[tuple[int, range]]:
        if not version and self._policy.normalizer.enabled:
            self._policy.normalizer.update(self._dataset.moments)
        return [(version, share) for share in current_group().shares(self._size)]

    def load(self, ticket: tuple[int, range]) -> Batch:
        return self._sampler.batch(ticket[0], self._size, ticket[1])

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        self.steps += self._size
        return results | {"epochs": self.steps / self._sampler.total_steps}

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Any]]:
        return iter(())

    def receive(self, actor: int, packet: Packet) -> None:
        """It orders none."""

    def forget(self, actor: int) -> None:
        """It knows none."""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """The number of updates says where it is."""

    def close(self) -> None:
        """No file stays open."""
