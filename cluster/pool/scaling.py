"""Deciding how many actors a run should have: by its settings, its cluster, or `troupe scale`."""

import logging
import time
from collections.abc import Callable

from cluster.config.schema import Resolved
from cluster.controls import Controls
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Nodes, Pool
from cluster.pool.supervisor import Supervisor

_REVIEW_S = 1.0
log = logging.getLogger("troupe")


class Scaler:
    def __init__(
        self,
        resolved: Resolved,
        pool: Pool,
        nodes: Nodes | None,
        tracker: Tracker,
        controls: Controls,
        on_scale: Callable[[int], None],
    ) -> None:
        self.supervisor = Supervisor(pool, tracker, nodes)
        self._pool, self._nodes, self._tracker = pool, nodes, tracker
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
            self._tracker.actors_unplaced = unplaced = len(self._pool.unplaced())
            if self._nodes:
                if self._follows:
                    self._count = self._nodes.count(self.supervisor.wanted, unplaced)
                self._nodes.report(self.supervisor.wanted, unplaced)
        return self.supervisor.resize(self._count)

    def count(self) -> None:
        tracker, alive = self._tracker, len(self.supervisor.alive)
        if (alive, self._count) != (tracker.actors, tracker.actors_wanted):
            tracker.actors, tracker.actors_wanted = alive, self._count
            # On a cluster, some of those wanted may never come.
            if playing := alive if self._nodes else self._count:
                tracker.cover(self._setup.settings.scored_envs(playing * self._setup.copies))
