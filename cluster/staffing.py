"""Deciding how many actors a run should have: by its settings, its cluster, or `troupe scale`."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cluster.controls import Controls
from cluster.pool import Pool
from cluster.resolution import Resolved
from cluster.roster import Roster
from cluster.tally import Tally

if TYPE_CHECKING:
    from cluster.fleet import Fleet

_REVIEW_S = 1.0
log = logging.getLogger("troupe")


class Staffing:
    def __init__(
        self,
        resolved: Resolved,
        pool: Pool,
        fleet: Fleet | None,
        tally: Tally,
        controls: Controls,
        on_scale: Callable[[int], None],
    ) -> None:
        self.roster = Roster(pool, tally, fleet)
        self._pool, self._fleet, self._tally = pool, fleet, tally
        self._setup, self._controls, self._on_scale = resolved.setup, controls, on_scale
        self._count, self._follows = int(resolved.experiment.actors.count), resolved.most_actors > 0
        self._reviewed_at = -_REVIEW_S

    def adjust(self) -> list[int]:
        """Start and retire actors as needed, and return those retired."""
        if (asked := self._controls.take_count()) is not None:
            log.info("Scaling to %d actors.", asked)
            self._count, self._follows = asked, False
            self._on_scale(asked)
        if time.monotonic() - self._reviewed_at >= _REVIEW_S:
            self._reviewed_at = time.monotonic()
            self._tally.actors_unplaced = unplaced = len(self._pool.unplaced())
            if self._fleet:
                if self._follows:
                    self._count = self._fleet.count(self.roster.wanted, unplaced)
                self._fleet.report(self.roster.wanted, unplaced)
        return self.roster.resize(self._count)

    def count(self) -> None:
        tally, alive = self._tally, len(self.roster.alive)
        if (alive, self._count) != (tally.actors, tally.actors_wanted):
            tally.actors, tally.actors_wanted = alive, self._count
            # On a cluster, some of those wanted may never come.
            if playing := alive if self._fleet else self._count:
                tally.cover(self._setup.settings.scored_copies(playing * self._setup.copies))
