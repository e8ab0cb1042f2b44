"""A log of JSON lines whose first value never falls. It can be cut back, and stays bounded."""

import logging
import mmap
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# What a crash or a failing disk leaves. After a run of NUL bytes, a whole line may follow.
_DAMAGE = re.compile(rb"^(?!\{[ -~]*\}\r?$)(?:[^\n]*\0(?=\{[ -~]*\}\r?\n)|[^\n]*\n)", re.MULTILINE)
log = logging.getLogger("troupe")


def _first_value(line: bytes) -> float:
    """Infinity for a line that a crash or a full disk has torn."""
    try:
        return float(
            line[line.index(b":") + 1 : line.index(b",")] if line.rstrip().endswith(b"}") else ""
        )
    except ValueError:
        return float("inf")


def _lines(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Those that begin before `end`."""
    position = file.seek(0)
    while position < end:
        yield (line := file.readline())
        position += len(line)


class LineLog:
    """Threads may share it."""

    def __init__(self, path: Path, max_bytes: float | None) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._file, self._lock = path.open("a+b"), threading.Lock()

    def cut_back(self, value: float) -> None:
        """Delete the last lines, whose first value is above this, and any that are damaged."""
        if not self._file.tell():
            return
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            size = text.rfind(b"\n") + 1
            while size:
                begin = text.rfind(b"\n", 0, size - 1) + 1
                if _first_value(text[begin:size]) <= value:
                    break
                size = begin
            mended, damaged = (
                _DAMAGE.subn(b"", text[:size]) if _DAMAGE.search(text, 0, size) else (b"", 0)
            )
        self._file.truncate(self._file.seek(size))
        if damaged:
            log.warning("%s is damaged in %d place(s), which are skipped.", self._path, damaged)
            (partial := self._path.with_suffix(".tmp")).write_bytes(mended)
            self._take_over(partial)

    def write(self, lines: str) -> None:
        with self._lock:
            self._file.write(lines.encode())

    def flush(self) -> None:
        with self._lock:
            self._file.flush()

    def thin(self) -> None:
        """If it is too large, keep its newest quarter, and evenly spaced lines from before that."""
        if self._max_bytes is None or (size := self._path.stat().st_size) <= self._max_bytes:
            return
        partial, older = self._path.with_suffix(".tmp"), size - int(self._max_bytes / 4)
        try:
            with self._path.open("rb") as source, partial.open("wb") as target:
                source.seek(older)
                source.readline()
                line = next((each for each in source if _first_value(each) < float("inf")), b"")
                # So that what is kept of the older lines takes another quarter.
                spacing, due = _first_value(line) * len(line) / (self._max_bytes / 4), 0.0
                for line in _lines(source, older):
                    if due <= (value := _first_value(line)) < float("inf"):
                        target.write(line)
                        due = value + spacing
                with self._lock:
                    self._file.flush()
                    shutil.copyfileobj(source, target)
                    target.flush()
                    self._take_over(partial)
        finally:
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()

    def _take_over(self, partial: Path) -> None:
        partial.replace(self._path)
        self._file.close()
        self._file = self._path.open("a+b")
