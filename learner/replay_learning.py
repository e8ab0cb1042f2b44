"""Q-learning from a replay: both halves of Ape-X and DQN."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError, RunError
from actors.policies.base import Arrays
from actors.policies.exploration import epsilon_greedy
from actors.rollouts.writers import Streams, n_step, to_transitions
from actors.timing import actor_watch
from actors.transfers import Download
from learner.base.actor import Payload, UnrollActor
from learner.base.learner import GradientLearner
from learner.batches import Batch
from learner.checkpoints import State
from learner.losses import td_loss
from learner.protocol import ActorContext, Metrics, Order, Packet, Setup
from learner.replay_settings import QReplaySettings
from learner.sources.packet_queue import Inbox
from learner.sources.replay_feed import ReplayFeed
from learner.training.publishing import Publisher
from replay_server.errors import ReplayError
from replay_server.limiter import Limiter

# So that a transition whose error was once zero is looked at again.
_LEAST_PRIORITY = 1e-4
_OUTAGE_PAUSE_S = 1.0


class Place(NamedTuple):
    """An actor's place among those alive, the run's steps so far, and where the replay is."""

    rank: int
    actors: int
    step: int
    shards: Sequence[Any] = ()


class ReplayActor(UnrollActor[QReplaySettings]):
    """Sends its transitions straight to the replay. The packet tells the learner how many."""

    def __init__(self, setup: Setup[QReplaySettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        assert setup.replay
        self._replay = setup.replay.connect(seed=int(self.rng.integers(2**63)))
        self._copies, self._depth = np.arange(setup.copies), setup.spec.frame_stack
        self._streams = Streams(self._depth, self.settings.n_step)

    @torch.no_grad()
    def collect(self, task: Place) -> Packet:
        # Actors' copies interleave, so that losing one actor thins the ladder evenly.
        rungs = self._copies * task.actors + task.rank
        epsilons, scored = self.settings.epsilons(rungs, len(rungs) * task.actors, task.step)
        unroll, q_values, values = self.unroll_with_values(
            lambda q_values: epsilon_greedy(q_values, epsilons, self.rng)
        )
        taken = np.take_along_axis(q_values.numpy(), unroll.actions[..., None], 2)[..., 0]
        rows = self._streams.extend(unroll, taken=taken, values=values[1:].numpy())
        keep = rows["valid"][:, self._depth :][:, : self.settings.unroll]
        priorities = self._priorities(rows).reshape(keep.shape)
        del rows["taken"], rows["values"]
        self._replay.follow(task.shards)
        inserted = keep.sum() * self._insert(rows, priorities, keep)
        packet = self.packet(unroll, {"inserted": inserted, "unsent": keep.sum() - inserted})
        packet.episodes = [
            episode
            for episode, copy in zip(unroll.episodes, unroll.episode_envs, strict=True)
            if scored[copy]
        ]
        return packet

    def _insert(self, rows: Arrays, priorities: NDArray, keep: NDArray) -> bool:
        """False if the replay is out of reach or full."""
        actor_watch.lap("learning")
        try:
            self._replay.add_windows(rows, self._streams.window, priorities, keep)
        except ReplayError as error:
            if error.is_about_capacity:
                raise InputError(f"replay.capacity: {error}") from error
            if not error.may_pass:
                raise
            time.sleep(_OUTAGE_PAUSE_S)  # Or the run's steps would all be spent for nothing.
            return False
        finally:
            actor_watch.lap("replay")
        return True

    def _priorities(self, rows: Arrays) -> NDArray:
        """The n-step errors, from the Q values that were recorded while acting."""
        width = self._streams.window
        windows = {
            name: sliding_window_view(array, width, axis=1).reshape(-1, width)
            for name, array in rows.items()
            if name != "frames"
        }
        returns, discounts, steps = n_step(windows, self._depth, self.settings.gamma)
        future = windows["values"][np.arange(len(steps)), self._depth - 1 + steps]
        targets = returns / float(self.policy.reward_scale.unit) + discounts * future
        return np.abs(targets - windows["taken"][:, self._depth]) + _LEAST_PRIORITY

    def close(self) -> None:
        self._replay.close()
        super().close()


class ReplayLearner(GradientLearner[QReplaySettings]):
    """It holds the limiter itself, and withholds orders or updates. So nothing ever blocks."""

    def __init__(self, setup: Setup[QReplaySettings], device: str) -> None:
        super().__init__(setup, device, Inbox(batch_packets=1, max_lag=None))
        settings, replay = self.settings, setup.replay
        assert replay
        if settings.optimizer == "rmsprop":
            self.optimizer.rmsprop_epsilon = settings.rmsprop_epsilon
        self.publisher = Publisher(self.policy, settings.publish_every, may_lag=True)
        self.target = setup.new_policy(device=device).requires_grad_(False)
        self.target.load_state_dict(self.policy.state_dict())
        self.inserted = self._unsent = 0
        self._shards = replay.shards
        self._packet_steps, ratio = settings.unroll * setup.copies, settings.samples_per_insert
        if ratio is None and replay.is_serial:  # In one thread, the two sides must take turns.
            ratio = settings.batch_size / self._packet_steps
        client = replay.connect(seed=int(self.rng.integers(2**63)))
        restored = min(client.stats()["size"], replay.min_size)
        self._limiter = Limiter(replay.min_size, ratio, inserted=restored)
        self.transitions = partial(
            to_transitions, frame_stack=setup.spec.frame_stack, gamma=settings.gamma
        )
        self._feed = ReplayFeed(
            client,
            settings.batch_size,
            self.transitions,
            device,
            prefetch=not replay.is_serial,
            item_bytes=2 * self.policy.observations.nbytes,
        )
        self._busy_s, self._lag = 0.0, 0

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        if not self._limiter.may_insert(slack=self._packet_steps * len(actors)):
            return
        ranks = {actor: rank for rank, actor in enumerate(sorted(actors))}
        shards = tuple(shard for shard in self._shards if isinstance(shard, str))
        for actor in self.inbox.assign(actors, self.version):
            place = Place(ranks[actor], len(actors), self.inserted, shards)
            yield actor, Order(self.publisher.params(self.version), place)

    def receive(self, actor: int, packet: Packet) -> bool:
        self.inbox.put(actor, packet)
        self.inbox.take()  # Its transitions are in the replay already.
        payload: Payload = packet.payload
        self.inserted += int(payload.arrays["inserted"])
        self._limiter.inserted += int(payload.arrays["inserted"])
        self._unsent += int(payload.arrays["unsent"])
        if payload.return_moments:
            self.policy.reward_scale.update(payload.return_moments)
        if payload.observation_moments:
            self.policy.normalizer.update(payload.observation_moments)
        self._lag = self.version - packet.version
        return True

    def update(self) -> Metrics | None:
        if not self._limiter.may_sample():
            return None
        settings, started = self.settings, time.perf_counter()
        fetched = self._take()
        self._busy_s += time.perf_counter() - started
        if fetched is None:
            return None
        (ids, batch), started = fetched, time.perf_counter()
        if settings.target_every and self.version % settings.target_every == 0:
            self.target.load_state_dict(self.policy.state_dict())
        metrics = self.descend(batch)
        priorities = metrics.pop("priorities")
        if settings.prioritized:
            self._feed.reprioritize(ids, Download({"priorities": priorities}))
        self._limiter.sampled += settings.batch_size
        self.version, self.trained_steps = self.version + 1, self.inserted
        metrics = self.metrics_reader.read(metrics)
        self._busy_s += time.perf_counter() - started
        return (
            metrics
            | {"lr": self.lr, "policy_lag": self._lag}
            | {"replay_wait_share": self._feed.waited_s / self._busy_s}
            | {"replay_wait_seconds": self._feed.waited_s, "replay_unsent": self._unsent}
            | {"replay_latency_seconds": self._feed.latency_s}
        )

    def backward(self, batch: Batch) -> Batch:
        taken = self.policy.action_outputs(batch["observations"]).gather(1, batch["actions"])[:, 0]
        errors = self.targets(batch) - taken
        loss = td_loss(errors, batch["weights"], self.settings.error_clip)
        loss.backward()
        return {
            "value_loss": loss,
            "q_mean": taken.detach().mean() * self.policy.reward_scale.unit,
            "priorities": errors.detach().abs() + _LEAST_PRIORITY,
        }

    def _take(self) -> tuple[NDArray, Batch] | None:
        self._feed.client.follow(self._shards)
        try:
            return self._feed.take(self.settings.beta(self.inserted))
        except TimeoutError:  # It has lost everything, and must be filled as at the start.
            self._limiter.inserted = self._limiter.sampled = 0
            return None
        except ReplayError as error:
            raise RunError(f"The replay failed. {error}") from error

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        settings, following = self.settings, batch["next_observations"]
        q_values = (self.target if settings.target_every else self.policy).action_outputs(following)
        # Double Q-learning (van Hasselt et al. 2016): one network chooses, and the other values.
        is_double = settings.double_q and settings.target_every
        choices = self.policy.action_outputs(following) if is_double else q_values
        future = q_values.gather(1, choices.argmax(1, keepdim=True))[:, 0]
        return batch["returns"] / self.policy.reward_scale.unit + batch["discounts"] * future

    def state_dict(self) -> State:
        self._feed.flush()  # The replay is saved next, with its priorities.
        return super().state_dict() | {
            "target": self.target.state_dict(),
            "inserted": self.inserted,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.target.load_state_dict(state["target"])
        self.inserted = state["inserted"]

    def close(self) -> None:
        super().close()
        self._feed.close()
