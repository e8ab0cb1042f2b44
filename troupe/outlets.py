"""Output that can neither fail nor wait, whatever becomes of the terminal or the reader."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_MOST_WAITING_CHARACTERS, _PIECE = 1 << 22, 1 << 12
_PATIENCE_S = 2.0


class Outlet:
    """A text stream whose thread does the writing. What no reader takes is dropped."""

    def __init__(self, target: TextIO | None) -> None:
        self._target, self._is_closing = target, False
        self._waiting: list[str] = []
        self._size = self._pieces_sent = 0
        self._changed = threading.Condition()
        with suppress(Exception):
            self._target.flush()  # type: ignore[union-attr]
        self._thread = threading.Thread(target=self._pass_on, name="troupe-output", daemon=True)
        self._thread.start()

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        with self._changed:
            if self._is_closing:  # Someone, such as a log handler, has kept hold of this stream.
                self._send(text)
            elif self._size < _MOST_WAITING_CHARACTERS:
                self._waiting.append(text)
                self._size += len(text)
                self._changed.notify()
        return len(text)

    def flush(self) -> None:
        """The thread does that."""

    def finish(self) -> None:
        """Wait for as long as the reader goes on reading."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        sent = -1
        while self._thread.is_alive() and sent != self._pieces_sent:
            sent = self._pieces_sent
            self._thread.join(_PATIENCE_S)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def _pass_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closing)
                if not self._waiting:
                    return
                text, self._waiting, self._size = "".join(self._waiting), [], 0
            self._send(text)

    def _send(self, text: str) -> None:
        target: Any = self._target
        with suppress(Exception):
            if target not in (sys.__stdout__, sys.__stderr__):
                target.write(text)
                return target.flush()
            # Past Python's buffer, whose lock and contents would spoil the exit status.
            data = memoryview(text.encode(target.encoding, "backslashreplace"))
            while data:
                data = data[os.write(target.fileno(), data[:_PIECE]) :]
                self._pieces_sent += 1


@contextmanager
def harmless_output() -> Iterator[None]:
    """Within the block, printing never raises or blocks: for troupe, Ray or the user's env."""
    with ExitStack() as stack:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            if not isinstance(stream, Outlet):
                outlet: Any = Outlet(stream)
                stack.callback(outlet.finish)
                stack.enter_context(redirect(outlet))
        yield
