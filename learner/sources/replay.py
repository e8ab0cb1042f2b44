"""Batches sampled from the replay buffer, which the actors fill."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from actors.agent import Arrays
from actors.errors import RunError
from actors.policies.base import Policy
from learner.batches import Batch
from learner.checkpoints import State
from learner.group import current_group
from learner.protocol import Packet, Setup
from learner.sources.flow_control import FlowControl
from learner.sources.prefetch import Prefetcher
from learner.sources.protocol import feed
from replay_server.errors import ReplayError
from replay_server.limiter import Limiter

# How many to sample, the importance weights' exponent, and where the replay is
type Ticket = tuple[int, float, Sequence[Any]]


class Place(NamedTuple):
    """An actor's place among those alive, the run's steps so far, and where the replay is."""

    rank: int
    actors: int
    step: int
    shards: Sequence[Any] = ()
    success_goes_on: bool = False  # Whether any actor has found that a goal ends no episode


class ReplaySource:
    """It holds the limiter itself, and withholds orders or batches. So nothing ever blocks.

    A batch is what `decode` makes of a sample, with the importance "weights". The "priorities"
    among an update's results are sent back.
    """

    may_lag = True

    def __init__(
        self,
        setup: Setup[Any],
        policy: Policy,
        decode: Callable[[Arrays], Arrays],
        rng: np.random.Generator,
    ) -> None:
        settings, replay = setup.settings, setup.replay
        assert replay
        self._settings, self._policy = settings, policy
        self.publish_every, self._shards = settings.publish_every, replay.shards
        self._flow = FlowControl(batch_packets=1, max_lag=None)
        self._success_goes_on = False
        self.forget, self.decode = self._flow.forget, decode
        self.steps = self._inserted = self._unsent = self._version = self._lag = 0
        self._packet_steps, ratio = settings.unroll * setup.copies, settings.samples_per_insert
        self.client = replay.connect(seed=int(rng.integers(2**63)))
        self._steps_per_item = steps_per_item = settings.replay_needs(False).steps_per_item
        restored = min(self.client.stats()["size"] * steps_per_item, replay.min_size)
        if ratio is None and replay.is_serial:  # In one thread, the two sides must take turns.
            ratio = settings.batch_size * steps_per_item / self._packet_steps
        self._limiter = Limiter(replay.min_size, ratio, inserted=restored)
        self._fetcher = Prefetcher(
            self.client, settings.batch_size, decode, policy, replay.is_serial, steps_per_item
        )
        self.close, self._busy_s = self._fetcher.close, 0.0

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Place]]:
        self._version = version
        if self._limiter.may_insert(slack=self._packet_steps * len(actors)):
            ranks = {actor: rank for rank, actor in enumerate(sorted(actors))}
            shards = tuple(shard for shard in self._shards if isinstance(shard, str))
            for actor in self._flow.assign(actors, version):
                yield (
                    actor,
                    Place(ranks[actor], len(actors), self._inserted, shards, self._success_goes_on),
                )

    def receive(self, actor: int, packet: Packet) -> None:
        self._flow.put(actor, packet)
        self._flow.take()  # Its transitions are in the replay already.
        payload, self._lag = packet.payload, self._version - packet.version
        self._inserted += int(payload.arrays["inserted"])
        self._limiter.inserted += int(payload.arrays["inserted"])
        self._unsent += int(payload.arrays["unsent"])
        self._success_goes_on |= bool(payload.arrays.get("success_goes_on"))
        feed(self._policy.reward_scale, [payload.return_moments])
        feed(self._policy.normalizer, [payload.observation_moments])

    def take(self, version: int) -> list[Ticket] | None:
        if not self._limiter.may_sample():
            return None
        settings = self._settings
        shares, beta = current_group().shares(settings.batch_size), settings.beta(self._inserted)
        return [(len(share), beta, self._shards) for share in shares]

    def load(self, ticket: Ticket) -> Batch | None:
        (size, beta, shards), group, started = ticket, current_group(), time.perf_counter()
        self.client.follow(shards)
        self._fetcher.take_share(size)
        batch = self._sample(beta)
        if group.size > 1 and self._settings.prioritized:
            # The weights are relative to the largest, which may be another learner's.
            least = min(group.gather(self._fetcher.least_probability))
            if batch:
                scale = (least / self._fetcher.least_probability) ** beta
                batch["weights"] = batch["weights"] * scale
        self._taken_at = time.perf_counter()
        self._busy_s += self._taken_at - started
        return batch

    def _sample(self, beta: float) -> Batch | None:
        try:
            return self._fetcher.take(beta)
        except TimeoutError:  # It has lost everything, and must be filled as at the start.
            self._limiter.inserted = self._limiter.sampled = 0
            return None
        except ReplayError as error:
            raise RunError(f"The replay failed. {error}") from error

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        priorities, waited_s = results.pop("priorities", None), self._fetcher.waited_s
        if priorities is not None and self._settings.prioritized:
            self._fetcher.reprioritize(priorities)
        self._limiter.sampled += self._settings.batch_size * self._steps_per_item
        self.steps = self._inserted
        self._busy_s = self._busy_s + time.perf_counter() - self._taken_at
        return results | {
            "policy_lag": self._lag,
            "replay_wait_share": waited_s / self._busy_s,
            "replay_wait_seconds": waited_s,
            "replay_unsent": self._unsent,
            "replay_latency_seconds": self._fetcher.latency_s,
        }

    def state_dict(self) -> State:
        self._fetcher.flush()  # The replay is saved next, with its priorities.
        return {"inserted": self._inserted} | (
            {"success_goes_on": True} if self._success_goes_on else {}
        )

    def load_state_dict(self, state: State) -> None:
        self._inserted, self._success_goes_on = state["inserted"], "success_goes_on" in state
