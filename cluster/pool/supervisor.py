"""Which actors there should be, which are alive, and whether a lost one is worth replacing."""

import itertools
import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from actors.errors import InputError, RunError
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Failure, Nodes, Pool

# An actor that gets this far was healthy, and its loss starts the count of failures afresh.
_HEALTHY_PACKETS, _HEALTHY_S = 20, 60.0
# One that delivered anything is more likely to have been unlucky than to fail every time.
_FAILURES_IN_A_ROW, _LATE_FAILURES_IN_A_ROW = 3, 10
_LONGEST_PAUSE_S = 300.0
log = logging.getLogger("troupe")


@dataclass
class _Slot:
    failures: int = 0
    packets: int = 0
    orders: int = 0  # Unanswered
    ready_at: float = 0.0
    node: str = ""


class Supervisor:
    def __init__(self, pool: Pool, tracker: Tracker, nodes: Nodes | None = None) -> None:
        """`nodes` is for a cluster that may have several."""
        self.alive: list[int] = []
        self.reserved: int | None = None  # A slot whose env indices are the evaluator's
        self._pool, self._tracker, self._nodes, self._has_lost_all = pool, tracker, nodes, False
        self._slots: dict[int, _Slot] = {}
        self._due: dict[int, float] = {}  # When each slot that is empty gets an actor
        self._lives: Counter[int] = Counter()  # They outlast a slot, so that no seed comes twice.

    @property
    def wanted(self) -> int:
        return len(self._slots)

    def nodes(self) -> set[str]:
        """Those on which actors are at work."""
        return {self._slots[slot].node for slot in self.alive}

    def resize(self, count: int) -> list[int]:
        """Start or retire actors, and return those retired.

        Those at work go last, and node by node, so that whole machines fall idle and can be ended.
        """
        free = (
            slot for slot in itertools.count() if slot not in self._slots and slot != self.reserved
        )
        while self.wanted < count:
            slot = next(free)
            self._slots[slot], self._due[slot] = _Slot(), 0.0
        retired = []
        if self.wanted > count:
            alive, idle = set(self.alive), {*self._pool.unplaced(), *self._due}
            crowds = Counter(each.node for each in self._slots.values())

            def rank(slot: int) -> tuple[Any, ...]:
                node = self._slots[slot].node
                place = node != self._pool.home, -crowds[node], node
                return slot in idle, slot not in alive, place, slot

            retired = sorted(self._slots, key=rank)[count:]
        for slot in retired:
            self._suspend(slot)
            del self._slots[slot]
            if self._due.pop(slot, None) is None:
                self._pool.retire(slot)
        for slot in [slot for slot, due_at in self._due.items() if due_at <= time.monotonic()]:
            self._start(slot)
        return retired

    def ready(self, slot: int, node: str) -> None:
        if self._has_lost_all:
            log.info("An actor is ready, and training goes on.")
        self.alive.append(slot)
        self._has_lost_all = False
        self._slots[slot].ready_at, self._slots[slot].node = time.monotonic(), node

    def ordered(self, slot: int) -> None:
        self._slots[slot].orders += 1
        self._tracker.open_orders += 1

    def delivered(self, slot: int) -> None:
        self._slots[slot].orders -= 1
        self._tracker.open_orders -= 1
        self._slots[slot].packets += 1

    def stalled(self, slot: int, silent_s: float) -> None:
        who = self._name(slot, self._slots[slot].node)
        log.warning("%s has been silent for %.0f s. The others go on without it.", who, silent_s)
        self._suspend(slot)

    def lost_at_the_end(self, slot: int, failure: Failure) -> None:
        """Count and report it, but start no other and fail no run for it."""
        log.warning("%s failed:\n%s", self._name(slot, failure.node), failure.cause.strip())
        self._suspend(slot)
        self._tracker.actor_restarts += 1

    def replace(self, slot: int, failure: Failure) -> None:
        """Have `resize` start another actor with a fresh seed, or raise if all fail every time."""
        old, cause = self._slots[slot], failure.cause.strip()
        who = self._name(slot, failure.node)
        self._suspend(slot)
        failures = 0 if failure.lost_node else 1 if self._was_healthy(old) else old.failures + 1
        allowed = _LATE_FAILURES_IN_A_ROW if old.packets else _FAILURES_IN_A_ROW
        is_hopeless = failures >= allowed or (failure.is_input_error and not old.packets)
        working = {s.node for s in map(self._slots.__getitem__, self.alive) if self._is_proven(s)}
        pause_s = 0.0
        if is_hopeless and not working and failures < _FAILURES_IN_A_ROW:
            raise InputError(cause)
        if is_hopeless and not working:
            raise RunError(f"{who} failed {failures} times in a row. The last time:\n{cause}")
        if is_hopeless and self._nodes and failure.node and failure.node not in working:
            log.warning("%s fails where other nodes work, so that node is avoided:\n%s", who, cause)
            self._nodes.avoid(failure.node)
            failures = 0
        elif is_hopeless:
            pause_s = min(_LONGEST_PAUSE_S, 2.0 ** min(failures + 1, 20))
            log.warning("%s fails where others work. Next try in %d s:\n%s", who, pause_s, cause)
        else:
            shown = cause if failures <= 1 else cause.splitlines()[-1]
            log.warning("%s failed, and is being replaced:\n%s", who, shown)
        if old.ready_at and not self.alive and not self._has_lost_all:
            log.warning("No actor is left. The learner waits for one.")
            self._has_lost_all = True
        self._tracker.actor_restarts += 1
        self._slots[slot] = _Slot(failures)
        self._due[slot] = time.monotonic() + pause_s

    def _start(self, slot: int) -> None:
        del self._due[slot]
        self._pool.start(slot, self._lives[slot])
        self._lives[slot] += 1

    def _suspend(self, slot: int) -> None:
        if slot in self.alive:
            self.alive.remove(slot)
        self._tracker.dropped_packets += self._slots[slot].orders
        self._tracker.open_orders -= self._slots[slot].orders
        self._slots[slot].orders = 0

    def _is_proven(self, slot: _Slot) -> bool:
        lasted = slot.packets > 0 and time.monotonic() - slot.ready_at > _HEALTHY_S
        return lasted or slot.packets >= _HEALTHY_PACKETS

    def _was_healthy(self, old: _Slot) -> bool:
        # An env that fails every time would not have let another actor get much further.
        is_unlucky = any(self._slots[slot].packets > 2 * old.packets + 2 for slot in self.alive)
        return self._is_proven(old) or (old.packets > 0 and is_unlucky)

    def _name(self, slot: int, node: str) -> str:
        return f"Actor {slot}" + (f" on {self._nodes.name(node)}" if self._nodes and node else "")
