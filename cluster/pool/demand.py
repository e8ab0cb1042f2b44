"""How many actors a run's learner can keep busy, from where both have lately spent their time."""

import math
from typing import NamedTuple

from cluster.metrics.tracker import Tracker

_WARM_UP_S, _WINDOW_S, _WINDOW_UPDATES = 5.0, 8.0, 3
_HEADROOM, _FULL = 1.1, 0.95
_MOST_GROWTH = 8
_SHARE_OF_BEST_RATE = 0.96


class Load(NamedTuple):
    """Each side's share of time at work."""

    actors: int
    actor: float
    learner: float
    updates: int

    @property
    def is_learner_full(self) -> bool:
        return self.learner >= _FULL

    def needed(self, turns: int | None) -> int:
        """The actors that pay. If they and the learner take turns, a batch is `turns` orders."""
        busy = self.actors * self.actor
        if not self.updates:  # There is no telling yet what an update costs.
            return self.actors if self.learner > 0.5 else 2 * self.actors
        if turns:
            # An update takes the learner's time, and a packet's for each round of the actors.
            def duration(actors: int) -> float:
                return self.learner + busy / turns * math.ceil(turns / actors)

            enough = duration(turns) / _SHARE_OF_BEST_RATE
            return next(n for n in range(1, turns + 1) if duration(n) <= enough)
        if self.is_learner_full:
            return max(1, min(self.actors, math.ceil(_HEADROOM * busy)))
        return math.ceil(self.actors * min(_MOST_GROWTH, _HEADROOM / max(self.learner, 1e-9)))


class LoadMeter:
    def __init__(self, tracker: Tracker, learners: int) -> None:
        self._tracker, self._learners = tracker, learners
        self._restart()

    def read(self) -> Load | None:
        """The load since the last one, once the same actors have worked for long enough."""
        tracker, actors = self._tracker, self._actors
        # While the replay or a learner is missing, the waiting says nothing about the actors.
        has_replay = tracker.replay_metrics.get("replay_up", 1)
        is_hindered = tracker.learners < self._learners or not has_replay
        if tracker.actors != actors or (tracker.updates and not self._updates) or is_hindered:
            self._restart()
        (actor, actor_s), (learner, learner_s) = map(self._busy_share, ("actor", "learner"))
        updates = tracker.updates - self._updates
        if not self._is_warm:  # At first, actors run ahead until the queues are full.
            if actors and actor_s / actors >= _WARM_UP_S:
                self._restart(is_warm=True)
            return None
        has_updates = updates >= _WINDOW_UPDATES or not tracker.updates
        if not (actors and has_updates and min(actor_s / actors, learner_s) >= _WINDOW_S):
            return None
        self._restart(is_warm=True)
        return Load(actors, actor, learner, updates)

    def _restart(self, is_warm: bool = False) -> None:
        tracker, self._is_warm = self._tracker, is_warm
        self._actors, self._updates = tracker.actors, tracker.updates
        self._before = {role: tracker.seconds_by_activity(role) for role in ("actor", "learner")}

    def _busy_share(self, role: str) -> tuple[float, float]:
        """And the seconds that it is a share of."""
        now, before = self._tracker.seconds_by_activity(role), self._before[role]
        total = sum(now.values()) - sum(before.values())
        return (1 - (now["waiting"] - before["waiting"]) / total if total else 0.0), total
