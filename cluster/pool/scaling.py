"""Deciding how many actors a run should have: by its settings, its cluster, or `troupe scale`."""

import logging
import math
import time
from collections.abc import Callable

from cluster.config.schema import Resolved
from cluster.controls import Controls
from cluster.metrics.tracker import Tracker
from cluster.pool.demand import Load, LoadMeter
from cluster.pool.protocol import Nodes, Pool
from cluster.pool.supervisor import Supervisor

_REVIEW_S = 1.0
_SLACK = 1.1  # So many times the actors that are needed are left alone.
_MEMORY_S = 600.0  # For so long, it does not go back to a count that has proved too low.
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
        self._reviewed_at, plan = -_REVIEW_S, resolved.plan
        self._meter = LoadMeter(tracker, resolved.experiment.learner.count)
        self._has_actors = plan.copies > 0
        takes_turns = plan.shared_out and plan.learner == "takes_turns"
        self._turns = plan.useful_actors(resolved.setup.copies) if takes_turns else None
        # Until it has been measured, `auto` takes what the cluster has already.
        self._demand = nodes.room() if nodes and self._follows else 0
        self._too_few, self._too_few_at, self._has_warned = 0, -math.inf, False

    def adjust(self) -> list[int]:
        """Start and retire actors as needed, and return those retired."""
        if (asked := self._controls.take_count()) is not None and not self._has_actors:
            log.warning("This algorithm has no actors, so there is nothing to scale.")
        elif asked is not None:
            log.info("Scaling to %d actors.", asked)
            self._count, self._follows, self._has_warned = asked, False, False
            self._on_scale(asked)
        if time.monotonic() - self._reviewed_at >= _REVIEW_S:
            self._reviewed_at = time.monotonic()
            self._tracker.actors_unplaced = unplaced = len(self._pool.unplaced())
            if load := self._meter.read():
                self._consider(load)
            if self._nodes:
                self._tracker.nodes = self._nodes.alive()
                if self._follows:
                    allowed = self._nodes.count(self.supervisor.wanted, unplaced)
                    self._count = min(self._demand, allowed)
                self._nodes.report(self.supervisor.wanted, unplaced)
        return self.supervisor.resize(self._count)

    def count(self) -> None:
        tracker, alive = self._tracker, len(self.supervisor.alive)
        if (alive, self._count) != (tracker.actors, tracker.actors_wanted):
            tracker.actors, tracker.actors_wanted, tracker.actors_idle = alive, self._count, None
            # On a cluster, some of those wanted may never come.
            if playing := alive if self._nodes else self._count:
                tracker.cover(self._setup.settings.scored_envs(playing * self._setup.copies))

    def _consider(self, load: Load) -> None:
        needed, now = load.needed(self._turns), time.monotonic()
        if load.updates and not load.is_learner_full and needed > load.actors:
            self._too_few, self._too_few_at = load.actors, now
        elif now - self._too_few_at < _MEMORY_S and not self._turns:
            needed = max(needed, self._too_few + 1)
        idle = max(0, load.actors - needed) if load.actors > _SLACK * needed else 0
        self._tracker.actors_idle = idle if load.updates else None
        if self._follows and idle:
            log.info("Scaling down to %d actors, which are enough for the learner.", needed)
        elif idle and self._nodes and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%d of %d actors are idle, since the learner is the bottleneck. %s, or release "
                "them by troupe scale RUN %d.",
                idle, load.actors, self._setup.settings.learner_remedy, needed,
            )  # fmt: skip
        self._demand = needed if idle else max(needed, load.actors)
