"""Actors that take turns in the learner's process: repeatable, and open to a debugger."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from actors.timing import Stopwatch, actor_watch
from cluster.pool.protocol import Delivered, Event, Failure, Job, Lost, Ready, serve
from learner.protocol import Abandoned, Actor, Order

_CHECK_S = 0.01  # Asking on every step would cost a tenth of a cheap env's time.


class SerialPool:
    is_concurrent = False

    def __init__(self, job: Job, should_stop: Callable[[], bool]) -> None:
        self._job, self._should_stop = job, should_stop
        self.setup, self.home = job.setup, ""
        self._actors: dict[int, Actor] = {}
        self._work: deque[tuple[int, int | Order]] = deque()  # A life to begin, or an order
        self._steps_before = actor_watch.steps

    def start(self, slot: int, life: int, node: str = "") -> None:
        self._work.append((slot, life))

    def send(self, slot: int, order: Order) -> None:
        self._work.append((slot, order))

    def cancel(self, slot: int) -> None:
        self._work = deque(item for item in self._work if item[0] != slot)

    def set_env_attributes(self, values: dict[str, Any]) -> None:
        self.setup.source.attributes.update(values)

    def retire(self, slot: int) -> None:
        self.cancel(slot)
        with suppress(Exception):  # An env that has failed may well fail to close.
            self._actors.pop(slot).close()

    def poll(self, timeout_s: float, watch: Stopwatch) -> list[Event]:
        # With no time to wait, the learner has a batch in hand, and goes first.
        if not timeout_s:
            return []
        if not self._work:
            time.sleep(timeout_s)
        events = self._take_turn() if self._work else []
        watch.lap("waiting")
        return events

    def steps_in_progress(self) -> int:
        return actor_watch.steps - self._steps_before

    def unplaced(self) -> list[int]:
        return []

    def close(self) -> None:
        for slot in list(self._actors):
            self.retire(slot)

    def _take_turn(self) -> list[Event]:
        (slot, work), self._check_at = self._work.popleft(), 0.0
        try:
            if isinstance(work, Order):
                packet = serve(self._actors[slot], work.params, work.task, *work.others)
                self._steps_before = actor_watch.steps
                return [Delivered(slot, packet)]
            self._actors[slot] = self._job.build(slot, work, self._on_step)
            return [Ready(slot)]
        except Abandoned:
            return []
        except (Exception, SystemExit) as error:
            self.retire(slot)
            self._steps_before = actor_watch.steps
            return [Lost(slot, Failure.of(error))]

    def _on_step(self) -> None:
        if (now := time.monotonic()) >= self._check_at:
            self._check_at = now + _CHECK_S
            if self._should_stop():
                raise Abandoned
