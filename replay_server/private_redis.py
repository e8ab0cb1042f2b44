"""A Redis of our own, which only this user can reach and which never outlives this process."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from replay_server.errors import ReplayError

_START_TIMEOUT_S = 20.0
# The subshell reads from us, and so learns of our end even if we are killed. It then clears up.
_TETHER = 'exec 3<&0; (read _ <&3; rm -rf "$0"; kill -KILL 0) & exec "$@"'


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


@contextmanager
def private_redis(max_bytes: int) -> Iterator[str]:
    """Run one until the block ends, and give its URL."""
    program = require_redis()
    folder = Path(tempfile.mkdtemp(prefix="troupe-redis-", dir="/tmp"))  # Socket paths are short.
    socket, log = folder / "socket", folder / "log"
    settings = {
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 700,
        "save": "",
        "appendonly": "no",
        "maxmemory": max_bytes,
        "maxmemory-policy": "noeviction",
    }
    options = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    with (
        log.open("w") as output,
        subprocess.Popen(
            ["sh", "-c", _TETHER, folder, program, *options],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # So that it is still there to be saved after a Ctrl-C
        ) as server,
    ):
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not socket.exists():
            if server.poll() is not None or time.monotonic() > deadline:
                raise ReplayError(f"{program} did not start:\n{log.read_text()[-1000:]}")
            time.sleep(0.005)
        yield f"unix://{socket}"
