"""A run's counters and score."""

import math
import time
from collections import deque
from statistics import fmean
from typing import Any

from learner.protocol import Metrics, Packet

MIN_SCORE_WINDOW = 20
INFO_PREFIX = "info/"
COUNTERS = ("env_steps", "trained_steps", "updates", "episodes", "actor_restarts")

Snapshot = dict[str, Any]


class Tally:
    """Written by the loop. `snapshot` may be called from any thread."""

    def __init__(self, started: float, scored_copies: int) -> None:
        self._started = started
        self.env_steps = self.trained_steps = self.updates = self.episodes = 0
        self.actors = self.actor_restarts = 0
        self.return_mean: float | None = None
        self.figures: Metrics = {}
        # A score for every copy, so that one burst of time limits cannot pass for success.
        self._scores: deque[float] = deque(maxlen=max(MIN_SCORE_WINDOW, scored_copies))
        self._infos: dict[str, deque[float]] = {}
        self._info_means: Metrics = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def full_score(self) -> float | None:
        """`return_mean`, once it covers its full number of episodes."""
        return self.return_mean if len(self._scores) == self._scores.maxlen else None

    def has_reached(self, score: float) -> bool:
        return self.full_score is not None and self.full_score >= score

    def add_episodes(self, packet: Packet) -> None:
        self.episodes += len(packet.episodes)
        self._add_scores([episode.score for episode in packet.episodes])
        if infos := [episode.info for episode in packet.episodes if episode.info]:
            for key, value in (item for info in infos for item in info.items()):
                self._infos.setdefault(key, deque(maxlen=self._scores.maxlen)).append(value)
            self._info_means = {INFO_PREFIX + key: fmean(v) for key, v in self._infos.items()}

    def _add_scores(self, scores: list[float]) -> None:
        if scores:
            self._scores.extend(scores)
            self.return_mean = math.fsum(self._scores) / len(self._scores)

    def snapshot(self) -> Snapshot:
        # Read in this order, so that trained steps never seem to be ahead of collected ones.
        counters = {name: getattr(self, name) for name in reversed(COUNTERS)}
        finite = {name: value for name, value in self.figures.items() if math.isfinite(value)}
        return {
            "seconds": round(self.seconds, 3),
            **dict(reversed(counters.items())),
            "return_mean": self.return_mean,
            "actors": self.actors,
            **self._info_means,
            **finite,
        }

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in COUNTERS}
        return counters | {"seconds": self.seconds, "scores": list(self._scores)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in COUNTERS:
            setattr(self, name, state[name])
        self._started -= state["seconds"]
        self._add_scores(state["scores"])
