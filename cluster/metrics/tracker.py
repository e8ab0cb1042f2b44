"""A run's counters and score."""

import math
import time
from collections import deque
from collections.abc import Callable
from statistics import fmean
from typing import Any

from actors.agent import Mode
from learner.protocol import Metrics, Packet

MIN_SCORE_WINDOW = 20
INFO_PREFIX, TIME_PREFIX = "info/", "time/"
COUNTERS = (
    *("env_steps", "trained_steps", "updates", "episodes", "actor_restarts", "dropped_packets"),
    *("sent_bytes", "received_bytes"),
)
REPLAY_COUNTS = (
    *("inserted", "sampled", "dropped_updates", "lost", "restored", "restarts"),
    *("received_bytes", "sent_bytes"),
)
_GAUGES = (
    *("return_mean", "length_mean", "eval_return_mean"),
    *("actors", "actors_wanted", "actors_unplaced", "actors_idle", "gpu_memory_bytes"),
    *("learners", "learner_restarts", "nodes"),
)
_EVALUATION_STATE = "evaluation", "mode", "confirmed", "confirmations"
_ACTIVITIES = {
    "actor": ("env", "inference", "learning", "replay", "waiting"),
    "learner": ("learning", "messages", "checkpoint", "evaluation", "waiting"),
}

Snapshot = dict[str, Any]


class Tracker:
    """Written by the loop. `snapshot` may be called from any thread."""

    def __init__(self, started: float) -> None:
        self._started, self.saved_at = started, time.monotonic()
        self.env_steps = self.trained_steps = self.updates = self.episodes = 0
        self.actor_restarts = self.dropped_packets = self.sent_bytes = self.received_bytes = 0
        self.actors = self.actors_wanted = self.actors_unplaced = self.gpu_memory_bytes = 0
        self.open_orders = self.learner_restarts = 0
        self.actors_idle: int | None = None  # Until it has been measured
        self.learners = self.nodes = 1
        self.steps_in_progress: Callable[[], int] = int
        self.return_mean: float | None = None
        self.length_mean: float | None = None
        self.is_evaluated = False  # Otherwise the score rests on training episodes.
        self.is_self_play = False  # Then training episodes give no score.
        self.evaluation: Snapshot | None = None  # The last line of evaluations.jsonl
        self.mode: Mode = "greedy"  # In which the saved policy is to act
        self.confirmed: float | None = None  # The stop.return that the saved weights have reached
        self.confirmations = 0  # The tries at that
        self.logged: Metrics = {}  # By callbacks
        self.metrics: Metrics = {}  # The learner's
        self.replay_metrics: Metrics = {}
        self._times = {role: dict.fromkeys(names, 0.0) for role, names in _ACTIVITIES.items()}
        self._scores: deque[float] = deque(maxlen=MIN_SCORE_WINDOW)
        self._lengths: deque[int] = deque(maxlen=MIN_SCORE_WINDOW)
        self._infos: dict[str, deque[float]] = {}
        self._info_means: Metrics = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def steps(self) -> int:
        """How far the run has come: its env steps, or if it has no actors, those trained on."""
        return self.env_steps or self.trained_steps

    @property
    def env_seconds(self) -> float:
        return self._times["actor"]["env"]

    @property
    def acting_seconds(self) -> float:
        return self.env_seconds + self._times["actor"]["inference"]

    @property
    def full_score(self) -> float | None:
        """`return_mean`, once it covers its full number of episodes."""
        return self.return_mean if len(self._scores) == self._scores.maxlen else None

    @property
    def eval_return_mean(self) -> float | None:
        return evaluation["mean"] if (evaluation := self.evaluation) else None

    def seconds_by_activity(self, role: str) -> dict[str, float]:
        return dict(self._times[role])

    def has_reached(self, target: float) -> bool:
        score = self.confirmed if self.is_evaluated else self.full_score
        return score is not None and score >= target

    def cover(self, envs: int) -> None:
        """Hold a score for every env, so that one burst of time limits cannot pass for success."""
        if (window := max(MIN_SCORE_WINDOW, envs)) != self._scores.maxlen:
            scores, self._scores = list(self._scores), deque(maxlen=window)
            self._lengths = deque(self._lengths, window)
            self._infos = {key: deque(values, window) for key, values in self._infos.items()}
            self._add_scores(scores)

    def add_episodes(self, packet: Packet) -> None:
        if not packet.episodes:
            return
        self.episodes += len(packet.episodes)
        self._lengths.extend(episode.length for episode in packet.episodes)
        self.length_mean = sum(self._lengths) / len(self._lengths)
        self._add_scores([episode.score for episode in packet.episodes])
        if infos := [episode.info for episode in packet.episodes if episode.info]:
            for key, value in (item for info in infos for item in info.items()):
                self._infos.setdefault(key, deque(maxlen=self._scores.maxlen)).append(value)
            self._info_means = {INFO_PREFIX + key: fmean(v) for key, v in self._infos.items()}

    def add_time(self, role: str, seconds: dict[str, float]) -> None:
        totals = self._times[role]
        for activity, amount in seconds.items():
            totals[activity] = totals.get(activity, 0.0) + amount

    def _add_scores(self, scores: list[float]) -> None:
        if scores and not self.is_self_play:
            self._scores.extend(scores)
            self.return_mean = math.fsum(self._scores) / len(self._scores)

    def snapshot(self) -> Snapshot:
        # Read in this order, so that trained steps never seem to be ahead of collected ones.
        counters = {name: getattr(self, name) for name in reversed(COUNTERS)}
        metrics = self.logged | self.metrics | self.replay_metrics
        return {
            "seconds": round(self.seconds, 3),
            **dict(reversed(counters.items())),
            **{name: getattr(self, name) for name in _GAUGES},
            "steps_in_progress": self.steps_in_progress(),
            "checkpoint_age_seconds": round(time.monotonic() - self.saved_at, 1),
            **self._info_means,
            **{name: value for name, value in metrics.items() if math.isfinite(value)},
            **{
                f"{TIME_PREFIX}{role}_{activity}": round(seconds, 3)
                for role, totals in self._times.items()
                for activity, seconds in list(totals.items())
            },
        }

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in (*COUNTERS, *_EVALUATION_STATE)}
        times = {role: dict(totals) for role, totals in self._times.items()}
        return counters | {"seconds": self.seconds, "scores": list(self._scores), "times": times}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in (*COUNTERS, *_EVALUATION_STATE):
            setattr(self, name, state[name])
        self._started -= state["seconds"]
        self.cover(len(state["scores"]))
        self._add_scores(state["scores"])
        for role, seconds in state["times"].items():
            self.add_time(role, seconds)
