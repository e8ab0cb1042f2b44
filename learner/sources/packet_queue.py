"""Batches made of the actors' own packets."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from actors.policies.base import Policy
from learner.batches import to_batch
from learner.checkpoints import State
from learner.group import current_group
from learner.protocol import Packet
from learner.sources.flow_control import FlowControl
from learner.sources.protocol import feed, fetched

type Ticket = list[tuple[Any, slice | None]]  # Packets' arrays, and which of their envs to take


class PacketQueue:
    publish_every = 1

    def __init__(
        self,
        policy: Policy,
        packets: int | Literal["one_from_each"],
        max_lag: int | None,
        *,
        envs: int = 0,
        join: Callable[..., Any] = to_batch,
        task: Callable[[], Any] | None = None,
    ) -> None:
        """A batch is `join(arrays, device)` of so many packets. The default task is `steps`.

        Given the `envs` of a packet, which are axis 1 of its arrays, learners can share a batch.
        """
        self._policy, self._envs, self._join, self._task = policy, envs, join, task
        self._is_synchronous, self.may_lag = packets == "one_from_each", max_lag is None
        self._flow = FlowControl(1 if isinstance(packets, str) else packets, max_lag)
        self.steps = self._version = 0
        self._taken: list[Packet] = []

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Any]]:
        if self._is_synchronous:
            self._flow.batch_packets = max(1, len(actors), self._flow.depth)
        for actor in self._flow.assign(actors, version):
            yield actor, self._task() if self._task else self.steps

    def receive(self, actor: int, packet: Packet) -> None:
        self._flow.put(actor, packet)

    def forget(self, actor: int) -> None:
        self._flow.forget(actor)

    def take(self, version: int) -> list[Ticket] | None:
        if not (packets := self._flow.take()):
            return None
        self._begin(packets, version)
        arrays, envs, group = [each.payload.arrays for each in packets], self._envs, current_group()
        if group.size == 1:
            return [[(each, None) for each in arrays]]
        return [
            [
                (arrays[n], slice(max(0, share.start - n * envs), share.stop - n * envs))
                for n in range(share.start // envs, math.ceil(share.stop / envs))
            ]
            for share in group.shares(len(arrays) * envs)
        ]

    def load(self, ticket: Ticket) -> Any | None:
        parts = []
        for where, envs in ticket:
            if (arrays := fetched(where)) is None:
                return None
            parts.append({name: each[:, envs] for name, each in arrays.items()} if envs else arrays)
        return self._join(parts, self._policy.flat.device)

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        packets, self._taken = self._taken, []
        if not packets:  # The first learner keeps the books.
            return results
        # Only now, so that the learner saw the same inputs as the actors did.
        feed(self._policy.normalizer, [packet.payload.observation_moments for packet in packets])
        self.steps += sum(packet.steps for packet in packets)
        lags = [self._version - packet.version for packet in packets]
        results |= {"policy_lag": sum(lags) / len(lags), "policy_lag_max": max(lags)}
        return results | {"queue_depth": self._flow.depth}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """Packets are not saved."""

    def close(self) -> None:
        """It holds nothing but memory."""

    def _begin(self, packets: list[Packet], version: int) -> None:
        self._taken, self._version = packets, version
        feed(self._policy.reward_scale, [packet.payload.return_moments for packet in packets])
