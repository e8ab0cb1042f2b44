"""Which actors are alive, and whether a lost one is worth replacing."""

import logging
import time
from dataclasses import dataclass

from actors.errors import InputError, RunError
from cluster.pool import Failure, Pool

# An actor that gets this far was healthy, and its loss starts the count of failures afresh.
_HEALTHY_PACKETS, _HEALTHY_S = 20, 60.0
_FAILURES_IN_A_ROW = 3
log = logging.getLogger("troupe")


@dataclass
class _Slot:
    life: int = 0
    failures: int = 0
    packets: int = 0
    ready_at: float = 0.0


class Roster:
    def __init__(self, pool: Pool, count: int) -> None:
        self.alive: list[int] = []
        self._pool = pool
        self._slots = [_Slot() for _ in range(count)]
        for slot in range(count):
            pool.start(slot, life=0)

    def ready(self, slot: int) -> None:
        self.alive.append(slot)
        self._slots[slot].ready_at = time.monotonic()

    def delivered(self, slot: int) -> None:
        self._slots[slot].packets += 1

    def replace(self, slot: int, failure: Failure) -> None:
        """Start another actor with a fresh seed, or raise if this slot fails every time."""
        if slot in self.alive:
            self.alive.remove(slot)
        old, cause = self._slots[slot], failure.cause.strip()
        if failure.is_input_error and not old.packets:
            raise InputError(cause)
        lasted = old.packets and time.monotonic() - old.ready_at > _HEALTHY_S
        failures = 1 if lasted or old.packets >= _HEALTHY_PACKETS else old.failures + 1
        if failures >= _FAILURES_IN_A_ROW:
            raise RunError(
                f"Actor {slot} failed {failures} times in a row. The last time:\n{cause}"
            )
        shown = cause if failures == 1 else cause.splitlines()[-1]
        log.warning("Actor %d failed, and is being replaced:\n%s", slot, shown)
        self._slots[slot] = _Slot(old.life + 1, failures)
        self._pool.start(slot, old.life + 1)
