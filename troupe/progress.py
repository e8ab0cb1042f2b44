"""Showing how training goes, on stderr: one live line on a terminal, plain lines elsewhere."""

import logging
import math
from collections import deque
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from cluster.config.schema import StopSettings
from cluster.metrics.tracker import Snapshot
from troupe.status import describe_scores, is_at_work, steps_taken

_PLAIN_INTERVAL_S = 5.0
_RATE_SNAPSHOTS = 15


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9))))


class Progress(logging.Handler):
    """Shows troupe's log messages too, so that they do not tear the live line."""

    def __init__(self, stop: StopSettings, first_update_steps: int | None) -> None:
        super().__init__()
        self._stop, self._first_update_steps = stop, first_update_steps
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._recent: deque[Snapshot] = deque(maxlen=_RATE_SNAPSHOTS)
        self._printed_at = -math.inf

    def __enter__(self) -> Self:
        logger = logging.getLogger("troupe")
        logger.addHandler(self)
        logger.setLevel(logger.level or logging.INFO)
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()
        logging.getLogger("troupe").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())

    def show(self, snapshot: Snapshot) -> None:
        if not is_at_work(snapshot):
            self._recent.clear()  # Start-up is no part of the rate.
        self._recent.append(snapshot)
        if self._console.is_terminal:
            self._live.update(Text(self._line()), refresh=True)
        elif snapshot["seconds"] - self._printed_at >= _PLAIN_INTERVAL_S:
            self._printed_at = snapshot["seconds"]
            self._console.print(self._line())

    def _line(self) -> str:
        first, now, stop = self._recent[0], self._recent[-1], self._stop
        if not is_at_work(now):
            return f"{_clock(now['seconds'])}  waiting for actors"
        steps, seconds = steps_taken(now), max(now["seconds"] - first["seconds"], 1e-3)
        rate = max(0, steps - steps_taken(first)) / seconds
        score = describe_scores(now) or "-"
        parts = [
            _clock(now["seconds"]),
            f"score {score}" + ("" if stop.score is None else f" (target {stop.score:g})"),
            f"{steps:,} steps",
            f"{rate:,.0f} steps/s",
        ]
        if not now["updates"]:
            due = self._first_update_steps
            wait = f", in about {_clock(max(0, due - steps) / rate)}" if due and rate else ""
            when = f"at {due:,} steps{wait}" if due else "when a batch of episodes has ended"
            parts.append(f"first update {when}")
        left = [stop.seconds - now["seconds"]] if stop.seconds else []
        if stop.steps and rate:
            left.append((stop.steps - steps) / rate)
        if left:
            bound = "" if stop.score is None else "at most "
            parts.append(f"{bound}{_clock(max(0, min(left)))} left")
        return "  ".join(parts)
