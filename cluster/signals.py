"""Turning SIGINT, SIGTERM and SIGHUP into an orderly stop."""

import os
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was saved."""

    def __init__(self, signum: int, path: Path) -> None:
        super().__init__(f"{signal.Signals(signum).name} stopped the run in {path}")
        self.signum, self.path = signum, path


class StopSignals:
    """Notes the first signal for the loop to see. A second Ctrl-C ends the process at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        # Python lets only the main thread handle signals.
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._before = {s: signal.getsignal(s) for s in _SIGNALS if on_main_thread}
        if self._before.get(signal.SIGHUP) == signal.SIG_IGN:  # As under nohup
            del self._before[signal.SIGHUP]

    def install(self) -> None:
        for signum in self._before:
            signal.signal(signum, self._handle)

    def __enter__(self) -> Self:
        self.install()
        return self

    def __exit__(self, *error: object) -> None:
        for signum, handler in self._before.items():
            signal.signal(signum, handler)

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if self.received == signum == signal.SIGINT:
            os._exit(128 + signum)
        self.received = self.received or signum
