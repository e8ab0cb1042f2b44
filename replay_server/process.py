"""A shard in a process of its own, which ends with the process that started it."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from replay_server.errors import ReplayError
from replay_server.shard import ShardConfig, open_shard
from replay_server.transport import serve


@contextmanager
def shard_process(config: ShardConfig, host: str, token: str) -> Iterator[Callable[[], list[str]]]:
    """Start one. What is given waits until it serves, and returns its address and place."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # So that it is still there to be saved after a Ctrl-C
    ) as child:
        # Through a pipe, since anyone can read a command line.
        print(json.dumps([asdict(config), host, token]), file=child.stdin, flush=True)

        def ready() -> list[str]:
            assert child.stdout
            answer = json.loads(child.stdout.readline() or '"The replay server did not start."')
            if isinstance(answer, str):
                raise ReplayError(answer)
            return answer

        yield ready


def _main() -> None:
    config, host, token = json.loads(input())
    try:
        with open_shard(ShardConfig(**config)) as shard, serve(shard, host, 0, token) as address:
            print(json.dumps([address, shard.place]), flush=True)
            sys.stdin.read()  # Until the parent closes it, or dies
    except ReplayError as error:
        print(json.dumps(str(error)), flush=True)
    except BrokenPipeError:
        sys.stdout = None  # The parent gave up before we were ready.


if __name__ == "__main__":
    _main()
