"""Making requests of a live run through files in its folder, so that no port need be open."""

import time
from contextlib import suppress
from pathlib import Path

MAX_ACTORS = 10_000
_CHECK_S = 0.2


def send(folder: Path, request: str, value: object = "") -> Path:
    """Leave a request. The run deletes the file when it has read it."""
    partial = folder / f".{request}.tmp"
    partial.write_text(str(value))
    return partial.replace(folder / f".{request}")


class Controls:
    """The run's end."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._checked_at = folder, 0.0
        self._count: int | None = None
        self._stop = self.wants_policy = False
        for request in ("scale", "stop", "policy"):  # They were meant for an earlier command.
            self._read(request)

    def should_stop(self) -> bool:
        if time.monotonic() - self._checked_at > _CHECK_S:
            self._checked_at = time.monotonic()
            self._stop |= self._read("stop") is not None
            self.wants_policy |= self._read("policy") is not None
            with suppress(ValueError):
                self._count = min(MAX_ACTORS, max(1, int(self._read("scale") or "")))
        return self._stop

    def take_count(self) -> int | None:
        """The number of actors that was asked for since the last call."""
        count, self._count = self._count, None
        return count

    def _read(self, request: str) -> str | None:
        try:
            # Renamed first, so that a request that arrives meanwhile is not deleted unread.
            taken = (self._folder / f".{request}").replace(self._folder / ".taken")
            text = taken.read_text()
            taken.unlink()
        except OSError:
            return None
        return text
