"""A Redis of our own, which only this user can reach and which never outlives this process."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from replay_server.errors import ReplayError
from replay_server.hosting.child_process import start_child

_START_TIMEOUT_S = 20.0


def find_redis() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def require_redis() -> str:
    if program := find_redis():
        return program
    raise ReplayError(
        "Neither redis-server nor valkey-server is on PATH. Install one (apt install "
        "redis-server, brew install redis, or conda-forge's redis-server), give the URL of a "
        "running Redis, or choose the memory store."
    )


class PrivateRedis:
    def __init__(self, max_bytes: int) -> None:
        self._program, self._max_bytes = require_redis(), max_bytes
        # Not under TMPDIR: a socket's path must stay short.
        self._folder = Path(tempfile.mkdtemp(prefix="troupe-redis-", dir="/tmp"))
        self.url = f"unix://{self._folder / 'socket'}"
        self._server: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.revive()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if self._server:
            self._server.communicate()

    def revive(self) -> bool:
        """Start it at the same URL, empty, unless it runs. Return whether it had to be started."""
        if self._server:
            if self._server.poll() is None:
                return False
            with self._server, suppress(ProcessLookupError):
                os.killpg(self._server.pid, signal.SIGKILL)  # Its tether would delete the folder.
        socket, log = self._folder / "socket", self._folder / "log"
        socket.unlink(missing_ok=True)
        settings = {
            "port": 0,
            "unixsocket": socket,
            "unixsocketperm": 700,
            "save": "",
            "appendonly": "no",
            "maxmemory": self._max_bytes,
            "maxmemory-policy": "noeviction",
        }
        options = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
        self._server = server = start_child([self._program, *options], self._folder)
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not socket.exists():
            if server.poll() is not None or time.monotonic() > deadline:
                raise ReplayError(f"{self._program} did not start:\n{log.read_text()[-1000:]}")
            time.sleep(0.005)
        return True
