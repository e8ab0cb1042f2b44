"""A shard in a process of its own, which ends with the process that started it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict

from replay_server.errors import ReplayError
from replay_server.hosting.storage import Storage, shard_in
from replay_server.shard import ShardConfig
from replay_server.transport import serve

# By default glibc returns each reply's buffers to the kernel, and the next pays for page faults.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class ShardProcess:
    def __init__(self, storage: Storage, host: str, token: str, port: int = 0) -> None:
        """It takes another port if this one is not free."""
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=_KEEP_FREED_MEMORY | dict(os.environ),
            start_new_session=True,  # So that it is still there to be saved after a Ctrl-C
        )
        # Through a pipe, since anyone can read a command line.
        words = [asdict(storage.config), storage.room, storage.place, host, port, token]
        print(json.dumps(words), file=self._child.stdin, flush=True)

    def address(self) -> str:
        """Wait until it serves. Call it once."""
        assert self._child.stdout
        answer = json.loads(self._child.stdout.readline() or "{}")
        if "address" not in answer:
            self.close()
            raise ReplayError(answer.get("error", "The replay server did not start."))
        return answer["address"]

    def is_running(self) -> bool:
        return self._child.poll() is None

    def close(self) -> None:
        with suppress(BrokenPipeError), self._child:
            pass


def _main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Its owner may get one too, and want to save it.
    config, room, place, host, port, token = json.loads(input())
    try:
        with shard_in(Storage(ShardConfig(**config), room, place)) as shard, ExitStack() as stack:
            try:
                address = stack.enter_context(serve(shard, host, port, token))
            except ReplayError:
                address = stack.enter_context(serve(shard, host, 0, token))
            print(json.dumps({"address": address}), flush=True)
            sys.stdin.read()  # Until the parent closes it, or dies
    except ReplayError as error:
        print(json.dumps({"error": str(error)}), flush=True)
    except BrokenPipeError:
        sys.stdout = None  # The parent gave up before we were ready.


if __name__ == "__main__":
    _main()
