"""Actors that take turns in the learner's process: repeatable, and open to a debugger."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cluster.pool import Abandoned, Delivered, Event, Failure, Job, Lost, Ready, serve
from learner.protocol import Actor, Order


class SerialPool:
    def __init__(self, job: Job, should_stop: Callable[[], bool]) -> None:
        self._job, self._should_stop = job, should_stop
        self.setup = job.setup
        self._actors: dict[int, Actor] = {}
        self._work: deque[tuple[int, int | Order]] = deque()  # A life to begin, or an order

    def start(self, slot: int, life: int) -> None:
        self._work.append((slot, life))

    def send(self, slot: int, order: Order) -> None:
        self._work.append((slot, order))

    def poll(self, timeout_s: float) -> list[Event]:
        # With no time to wait, the learner has a batch in hand, and goes first.
        if not self._work or not timeout_s:
            return []
        slot, work = self._work.popleft()
        try:
            if isinstance(work, Order):
                return [Delivered(slot, serve(self._actors[slot], work.params, work.task))]
            self._actors[slot] = self._job.build(slot, work, self._on_step)
            return [Ready(slot)]
        except Abandoned:
            return []
        except (Exception, SystemExit) as error:
            self._work = deque(item for item in self._work if item[0] != slot)
            self._close(slot)
            return [Lost(slot, Failure.of(error))]

    def close(self) -> None:
        for slot in list(self._actors):
            self._close(slot)

    def _close(self, slot: int) -> None:
        with suppress(Exception):  # An env that has failed may well fail to close.
            self._actors.pop(slot).close()

    def _on_step(self) -> None:
        if self._should_stop():
            raise Abandoned
