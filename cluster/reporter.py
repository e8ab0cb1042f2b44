"""Writing a run's figures to its logs, TensorBoard and the display."""

import json
import logging
import threading
from collections.abc import Callable

from tensorboardX import SummaryWriter

from actors.unrolls import Episode
from cluster.run_folder import RunFolder
from cluster.tally import Snapshot, Tally

_INTERVAL_S = 1.0
log = logging.getLogger("troupe")


class Reporter:
    """Reports from a thread, so that figures keep coming through a long update."""

    def __init__(
        self,
        folder: RunFolder,
        tally: Tally,
        show: Callable[[Snapshot], None],
        sizes: dict[str, int] | None,
    ) -> None:
        """`sizes` is what `mark` gave for the checkpoint being resumed; later lines are cut."""
        self._tally, self._show, self._warned = tally, show, False
        self._logs = {"metrics": folder.metrics.open("ab"), "episodes": folder.episodes.open("ab")}
        for name, size in (sizes or {}).items():
            self._logs[name].truncate(min(size, self._logs[name].tell()))
        purge_step = tally.env_steps + 1 if sizes else None
        self._board = SummaryWriter(str(folder.path), purge_step=purge_step, flush_secs=10)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tick, name="troupe-reporter", daemon=True)
        self._thread.start()

    def log_episodes(self, actor: int, episodes: list[Episode]) -> None:
        steps = self._tally.env_steps
        lines = (
            f'{{"env_steps": {steps}, "return": {score!r}, "length": {length}, "actor": {actor}'
            + (f', "info": {json.dumps(info)}}}\n' if info else "}\n")
            for score, length, info in episodes
        )
        self._logs["episodes"].write("".join(lines).encode())

    def mark(self) -> dict[str, int]:
        """Report now, and return the size of each log."""
        with self._lock:
            snapshot = self._tally.snapshot()
            self._logs["metrics"].write(json.dumps(snapshot).encode() + b"\n")
            for name, value in snapshot.items():
                if value is not None:
                    self._board.add_scalar(name, value, snapshot["env_steps"])
            self._show(snapshot)
            for file in self._logs.values():
                file.flush()
            return {name: file.seek(0, 2) for name, file in self._logs.items()}

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        for finish in (self.mark, self._board.close, *(file.close for file in self._logs.values())):
            self._try(finish)

    def _tick(self) -> None:
        while not self._closing.wait(_INTERVAL_S):
            self._try(self.mark)

    def _try(self, write: Callable[[], object]) -> None:
        """A log that cannot be written must not hide what the run itself has to say."""
        try:
            write()
        except OSError as error:
            if not self._warned:
                log.warning("The run's logs could not be written: %s.", error.strerror)
            self._warned = True
