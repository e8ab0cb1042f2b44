"""A cluster's machines as its cloud lists them, and deleting them until none is left."""

import sys
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from actors.errors import RunError

_TIMEOUT_S, _ASK_AGAIN_S, _MOST_REFUSALS = 900.0, 60.0, 3
_FIRST_POLL_S, _LONGEST_POLL_S = 0.25, 4.0
_MOST_NAMED = 10


@dataclass(frozen=True)
class Machine:
    id: str
    is_head: bool
    state: str  # starting, running, stopping, stopped or ending; or another word of the cloud's

    @property
    def is_on(self) -> bool:
        return self.state in ("starting", "running")

    def __str__(self) -> str:
        return f"the {'head' if self.is_head else 'worker'} {self.id} ({self.state})"


class Cloud(Protocol):
    def machines(self) -> list[Machine]:
        """All that the cluster has, in any state: a stopped machine's disk is still billed."""

    def delete(self, ids: Sequence[str]) -> dict[str, str]:
        """Ask for all at once, and do not wait. Return the reason for each that is refused.

        A machine that is gone already is not refused.
        """


def describe(machines: Collection[Machine]) -> str:
    """Heads by name, and workers too unless they are many."""
    if len(machines) <= _MOST_NAMED:
        return ", ".join(map(str, sorted(machines, key=lambda each: not each.is_head)))
    workers = Counter(each.state for each in machines if not each.is_head)
    counts = (f"{count} worker{'s' * (count > 1)} ({state})" for state, count in workers.items())
    return ", ".join([*(str(each) for each in machines if each.is_head), *counts])


def delete_all(cloud: Cloud, spared: Collection[str] = ()) -> None:
    """Return once the cloud lists no other. An autoscaler may add some meanwhile."""
    deadline, poll_s, count = time.monotonic() + _TIMEOUT_S, _FIRST_POLL_S, 0
    accepted_at: dict[str, float] = {}
    refusals, reasons = Counter[str](), dict[str, str]()
    while left := [each for each in cloud.machines() if each.id not in spared]:
        now = time.monotonic()
        if now > deadline or all(refusals[each.id] >= _MOST_REFUSALS for each in left):
            reason = next((reasons[each.id] for each in left if each.id in reasons), "no answer")
            raise RunError(f"The cloud did not delete every machine: {reason:.500}")
        if len(left) != count:
            print(f"Machines left: {(count := len(left))}.", file=sys.stderr)
        # A deletion that was accepted may still fail, and the machine then stays in the list.
        due = [e for e in left if e.id not in accepted_at or now - accepted_at[e.id] > _ASK_AGAIN_S]
        refused = cloud.delete([each.id for each in due]) if due else {}
        reasons |= refused
        for each in due:
            if each.id not in refused:
                accepted_at[each.id] = now
            elif each.state not in ("stopping", "ending"):  # Those are only busy, as on preemption.
                refusals[each.id] += 1
        time.sleep(poll_s)
        poll_s = min(2 * poll_s, _LONGEST_POLL_S)
