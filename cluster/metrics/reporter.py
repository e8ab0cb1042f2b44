"""Writing a run's metrics to its logs, TensorBoard and the display."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch

from actors.rollouts.unrolls import Episode
from cluster.config.schema import MetricsSettings
from cluster.metrics.line_log import LineLog
from cluster.metrics.tensorboard import POINT_SPACING, TensorBoardLog
from cluster.metrics.tracker import Snapshot, Tracker
from cluster.run_folder import RunFolder

_INTERVAL_S = 1.0
log = logging.getLogger("troupe")


class Reporter:
    """Reports from a thread, so that metrics keep coming through a long update."""

    def __init__(
        self,
        folder: RunFolder,
        settings: MetricsSettings,
        tracker: Tracker,
        readers: Sequence[Callable[[Snapshot], None]],
        saved_s: float | None,
        has_league: bool = False,
    ) -> None:
        """`saved_s` is the time of the checkpoint being resumed; later lines are cut."""
        self._tracker, self._readers, self._warned, self._board_due_s = tracker, readers, False, 0.0
        self._logs: dict[str, LineLog] = {}
        self._board: TensorBoardLog | None = None
        most = settings.max_log_mb and settings.max_log_mb * 1e6
        last_evaluated = tracker.evaluation["env_steps"] if tracker.evaluation else tracker.steps
        ends = {"metrics": round(saved_s or 0, 3), "episodes": tracker.env_steps}
        ends |= {"league": tracker.trained_steps} if has_league else {}
        for name, end in (ends | {"evaluations": last_evaluated}).items():
            with self._tolerating():
                self._logs[name] = LineLog(getattr(folder, name), most)
                if saved_s is not None:
                    self._logs[name].cut_back(end)
        with self._tolerating():
            self._board = TensorBoardLog(folder.path, None if saved_s is None else tracker.steps)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tick, name="troupe-reporter", daemon=True)
        self._thread.start()

    def log_episodes(self, actor: int, episodes: list[Episode]) -> None:
        steps = self._tracker.env_steps
        lines = (
            f'{{"env_steps": {steps}, "return": {score!r}, "length": {length}, "actor": {actor}'
            + (f', "info": {json.dumps(info)}}}\n' if info else "}\n")
            for score, length, info in episodes
        )
        if episodes:
            with self._tolerating():
                self._logs["episodes"].write("".join(lines))

    def log(self, name: Literal["evaluations", "league"], line: Snapshot) -> None:
        with self._tolerating():
            self._logs[name].write(json.dumps(line) + "\n")

    def report(self, is_tick: bool = False) -> None:
        """It never raises, and each place that it writes to fails alone."""
        with self._lock:
            if torch.cuda.is_initialized():
                with self._tolerating():
                    gpus = range(torch.cuda.device_count())
                    self._tracker.gpu_memory_bytes = sum(map(torch.cuda.memory_reserved, gpus))
            snapshot = self._tracker.snapshot()
            with self._tolerating():
                self._logs["metrics"].write(json.dumps(snapshot) + "\n")
            for each in self._logs.values():
                with self._tolerating():
                    each.flush()
            if self._board and (not is_tick or snapshot["seconds"] >= self._board_due_s):
                self._board_due_s = snapshot["seconds"] * (1 + POINT_SPACING)
                with self._tolerating():
                    self._board.write(snapshot)
            for read in self._readers:
                with self._tolerating():
                    read(snapshot)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.report()
        for each in (*self._logs.values(), self._board):
            with self._tolerating():
                if each:
                    each.close()

    def _tick(self) -> None:
        while not self._closing.wait(_INTERVAL_S):
            self.report(is_tick=True)
            for each in self._logs.values():
                with self._tolerating():
                    each.thin()

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        """A log that cannot be written must not cost training, or hide what the run has to say."""
        try:
            yield
        except Exception as error:
            if not self._warned:
                log.warning("The run's logs could not be written: %s", error)
            self._warned = True
