"""Flow control: which actor gets the next order, and when packets make a batch."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from learner.protocol import Packet

# One being worked on and one queued, so that an actor never waits for a round trip.
ORDERS_PER_ACTOR = 2


class FlowControl:
    """Holds orders back so that queues stay bounded and no finished work is thrown away.

    With `max_lag` set, no packet is more than that many updates old when its batch is taken.
    """

    def __init__(self, batch_packets: int, max_lag: int | None) -> None:
        self.batch_packets, self._max_lag = batch_packets, max_lag
        self._ready: list[Packet] = []
        # The versions ordered from each actor. The actor served longest ago comes first.
        self._ordered: defaultdict[int, deque[int]] = defaultdict(deque)

    @property
    def depth(self) -> int:
        """Packets that wait for the learner."""
        return len(self._ready)

    def assign(self, actors: Sequence[int], version: int) -> Iterator[int]:
        """The actors to send an order now, once for each order."""
        if self._max_lag is None:
            limit = max(2 * self.batch_packets, ORDERS_PER_ACTOR * len(actors))
        else:
            limit = (self._max_lag + 1) * self.batch_packets
        room = limit - len(self._ready) - sum(map(len, self._ordered.values()))
        queue = [actor for actor in actors if actor not in self._ordered] + list(self._ordered)
        for load in range(ORDERS_PER_ACTOR):
            for actor in queue:
                if room > 0 and len(self._ordered[actor]) == load:
                    self._ordered[actor] = self._ordered.pop(actor)
                    self._ordered[actor].append(version)
                    room -= 1
                    yield actor

    def put(self, actor: int, packet: Packet) -> None:
        self.answered(actor)
        self._ready.append(packet)

    def answered(self, actor: int) -> None:
        """Its oldest order is done with, so it may have another."""
        self._ordered[actor].popleft()

    def forget(self, actor: int) -> None:
        self._ordered.pop(actor, None)

    def take(self) -> list[Packet] | None:
        """The next batch, if it is complete."""
        if len(self._ready) < self.batch_packets:
            return None
        if self._max_lag is not None:
            # Batches go oldest first. Overtaking a slow actor would let its packet grow too old.
            self._ready.sort(key=lambda packet: packet.version)
            newest = self._ready[self.batch_packets - 1].version
            if any(versions and versions[0] < newest for versions in self._ordered.values()):
                return None
        batch, self._ready = self._ready[: self.batch_packets], self._ready[self.batch_packets :]
        return batch
