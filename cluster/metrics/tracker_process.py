"""The process that feeds one experiment tracker, and holds metrics back while that is down.

It reads lines of JSON: the client's arguments, then points, then the run's last state.
"""

import fcntl
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cluster.metrics.tracker_clients import CLIENTS, Client, Point

MAX_WAITING_POINTS = 2000
SLOW_S = 60.0  # A tracker that is silent for this long is reported.
GRACE_S = 60.0  # The time left for sending once the run has ended
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5.0, 600.0
_BATCH_POINTS = 20


class Sender:
    def __init__(self, connect: Callable[[], Client], complain: Callable[[str], None]) -> None:
        self._connect, self._complain = connect, complain
        self._waiting: list[Point] = []
        self._state: str | None = None
        self._changed, self._answered_at = threading.Condition(), time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, point: Point) -> None:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING_POINTS:
                # The curves get coarser, and not shorter. Thinning by step keeps them even.
                first, last = self._waiting[0]["step"], point["step"]
                width = 1 + 2 * (last - first) // MAX_WAITING_POINTS
                self._waiting = list({p["step"] // width: p for p in self._waiting}.values())
            if not self._waiting:
                self._answered_at = time.monotonic()
            self._waiting.append(point)
            self._changed.notify()
        if time.monotonic() - self._answered_at > SLOW_S:
            self._complain(f"it has not answered for {SLOW_S:.0f} s")

    def close(self, state: str, timeout_s: float) -> bool:
        """Whether the sending ended in time."""
        with self._changed:
            self._state = state
            self._changed.notify()
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        client, retry_s = None, _FIRST_RETRY_S
        while True:
            is_last_try = self._state is not None
            try:
                client = client or self._connect()
                self._drain(client)
                return
            except Exception as error:
                self._complain(f"{type(error).__name__}: {error}")
            if is_last_try:
                return
            with self._changed:
                self._changed.wait_for(lambda: self._state, retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    def _drain(self, client: Client) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._state)
                points = self._waiting[:_BATCH_POINTS]
            if not points:
                return client.close(self._state or "failed")
            client.write(points)
            with self._changed:
                self._waiting = [point for point in self._waiting if point not in points]
                self._answered_at = time.monotonic()


def main(name: str) -> None:
    unused_pipe = [os.dup(1)]
    os.dup2(2, 1)  # What the library prints goes to the log.
    lines = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A prompt for a key must not read our lines.
    arguments = json.loads(next(lines))

    def connect() -> Client:
        with suppress(OSError):  # Wait for the start before a resume, which may still be sending.
            fcntl.flock(sys.stderr, fcntl.LOCK_EX)
        return CLIENTS[name](**arguments)

    def complain(reason: str) -> None:
        """Only the first complaint is passed on."""
        line = re.sub(r"://\S+@", "://", " ".join(reason.split()))  # Without a URL's password
        with suppress(IndexError, OSError):
            pipe = unused_pipe.pop()
            with suppress(OSError):
                os.write(pipe, f"{line[:200]}\n".encode())
            print(line, file=sys.stderr)

    sender = Sender(connect, complain)
    state = "failed"  # Unless the run lives to say otherwise
    for line in lines:
        if not line.endswith(b"\n"):
            break
        message = json.loads(line)
        if "state" in message:
            state = message["state"]
            break
        sender.add(message)
    os._exit(0 if sender.close(state, GRACE_S) else 1)  # Exit hooks may hang as well.


if __name__ == "__main__":
    main(sys.argv[1])
