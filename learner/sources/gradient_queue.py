"""Gradients that are applied as they arrive, singly or as the mean of one node's."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from actors.policies.base import Policy
from learner.batches import unjoined
from learner.checkpoints import State
from learner.protocol import Packet
from learner.sources.flow_control import ORDERS_PER_ACTOR
from learner.sources.packet_queue import PacketQueue, Ticket
from learner.sources.protocol import RemoteArrays

# The actors on the learner's own node are averaged in this many sets, once there are more.
HOME_STREAMS = 4
_MEAN_TIMEOUT_S = 60.0


@dataclass
class _Set:
    """Packets of one node. Their actors get new orders together, and so one copy of the weights."""

    packets: list[Packet] = field(default_factory=list)
    actors: list[int] = field(default_factory=list)  # Those that are still alive
    mean: RemoteArrays | None = None
    due_at: float = 0.0  # When to stop waiting for it


class GradientQueue(PacketQueue):
    def __init__(self, policy: Policy, max_staleness: int | Literal["auto"]) -> None:
        """A gradient is dropped if the weights have had more updates than that meanwhile."""
        super().__init__(policy, 1, max_lag=None, join=unjoined)
        self.may_lag, self._max_staleness = False, max_staleness
        self._dropped = self._actors = 0
        self._nodes: dict[int, str] = {}
        self._filling: defaultdict[str, _Set] = defaultdict(_Set)
        self._averaging: list[_Set] = []

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Any]]:
        self._actors = len(actors)
        return super().assign(actors, version)

    def receive(self, actor: int, packet: Packet) -> None:
        if isinstance(arrays := packet.payload.arrays, Mapping):
            self._nodes.pop(actor, None)
            return super().receive(actor, packet)
        self._nodes[actor] = arrays.node
        self._filling[arrays.node].packets.append(packet)
        self._filling[arrays.node].actors.append(actor)

    def forget(self, actor: int) -> None:
        super().forget(actor)
        self._nodes.pop(actor, None)
        for each in (*self._filling.values(), *self._averaging):
            each.actors = [other for other in each.actors if other != actor]
        # Their node may be gone, and then their mean would never come.
        self._averaging = [each for each in self._averaging if each.actors]

    def take(self, version: int) -> list[Ticket] | None:
        while arrived := self._next():
            packets, arrays = arrived
            if version - min(packet.version for packet in packets) <= self._bound():
                self._begin(packets, version)
                return [[(arrays, None)]]
            self._dropped += len(packets)
        return None

    def load(self, ticket: Ticket) -> Any | None:
        if (batch := super().load(ticket)) is None:
            self._dropped += len(self._taken)
        return batch

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        counts = {"max_staleness": self._bound(), "dropped_gradients": self._dropped}
        return super().done(results | counts | {"gradients_per_update": len(self._taken)})

    def state_dict(self) -> State:
        return {"dropped": self._dropped}

    def load_state_dict(self, state: State) -> None:
        self._dropped = state.get("dropped", 0)

    def _next(self) -> tuple[list[Packet], Any] | None:
        for node, filling in list(self._filling.items()):
            first, *others = (packet.payload.arrays for packet in filling.packets)
            actors = sum(each == node for each in self._nodes.values())
            if len(filling.packets) >= math.ceil(actors / (HOME_STREAMS if first.is_home else 1)):
                filling.mean = first.mean_with(others) if others else first
                filling.due_at = time.monotonic() + _MEAN_TIMEOUT_S
                self._averaging.append(self._filling.pop(node))
        for number, each in enumerate(self._averaging):
            if each.mean and (each.mean.is_ready() or time.monotonic() > each.due_at):
                del self._averaging[number]
                for actor in each.actors:
                    self._flow.answered(actor)
                return each.packets, each.mean
        packets = self._flow.take()
        return (packets, packets[0].payload.arrays) if packets else None

    def _bound(self) -> int:
        # Every order in flight may land before this one. Twice that allows for uneven actors.
        if self._max_staleness == "auto":
            return 2 * ORDERS_PER_ACTOR * max(1, self._actors)
        return self._max_staleness
