"""Where an actor's time goes."""

import time
from collections import defaultdict


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._lapped_at = time.perf_counter()
        self.steps = 0  # Env steps, counted as they are taken

    def lap(self, activity: str) -> None:
        """Put the time since the last lap down to this activity."""
        now = time.perf_counter()
        self._seconds[activity] += now - self._lapped_at
        self._lapped_at = now

    def take(self) -> dict[str, float]:
        """The seconds of each activity since the last call."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)


# Actors that share a process take turns, so one serves them all.
actor_watch = Stopwatch()
