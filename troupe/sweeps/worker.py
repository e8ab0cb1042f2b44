"""A process that trains runs of a sweep, one after the other, and never outlives the sweep.

It is a fresh interpreter that does not run the user's script again, so that needs no `__main__`
guard. The script's objects come by value, over a socket pair that no other process holds.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

import cloudpickle
import gymnasium as gym

from actors import plugins
from troupe.sweeps.trial import Outcome, Trial

_SAVING_S = 30.0  # For a run whose sweep has been killed
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; from troupe.sweeps.worker import serve; "
    "serve(*map(int, sys.argv[1:4]))"
)


class Ended(NamedTuple):
    status: int


def pack(trial: Trial) -> bytes:
    """With the classes and envs that the user's script has defined and registered."""
    specs = []
    for spec in gym.registry.values():
        with suppress(Exception):  # Most are of no concern to this sweep.
            specs.append(cloudpickle.dumps(spec))
    texts = [trial.settings, *(spec.entry_point for spec in gym.registry.values())]
    names = {"__file__", *re.findall(r"__main__:(\w+)", str(texts))}
    named = {name: value for name, value in vars(sys.modules["__main__"]).items() if name in names}
    return cloudpickle.dumps((trial, plugins.from_main, named, specs))


def _unpack(packed: bytes) -> Trial:
    trial, from_main, named, specs = cloudpickle.loads(packed)
    plugins.from_main.update(from_main)
    vars(sys.modules["__main__"]).update(named)
    for each in specs:
        with suppress(Exception):
            spec = cloudpickle.loads(each)
            gym.registry[spec.id] = spec
    return trial


class Worker:
    """The sweep's end."""

    def __init__(self, slot: int) -> None:
        self.connection, theirs = Pipe()
        numbers = theirs.fileno(), slot, os.getpid()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, (*numbers, *sys.path))],
                stdin=subprocess.PIPE,  # It closes when the sweep ends, even by a kill.
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that a Ctrl-C reaches each run once, through us
            )

    def send(self, trial: Trial) -> None:
        """In the background, since a worker reads nothing for the seconds in which it starts."""

        def send(packed: bytes) -> None:
            with suppress(OSError, TypeError):  # `receive` reports that it has ended.
                self.connection.send_bytes(packed)

        threading.Thread(target=send, args=[pack(trial)], daemon=True).start()

    def receive(self) -> Outcome | Warning | Ended | None:
        has_ended = self._process.poll() is not None
        try:
            if self.connection.poll():
                return self.connection.recv()
        except EOFError, OSError:
            has_ended = True
        return Ended(self.close()) if has_ended else None

    def stop(self) -> None:
        """Have it save its run, and exit."""
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> int:
        self.stop()
        self.connection.close()
        status = self._process.wait()
        with suppress(OSError):  # Whatever its envs have started, and left
            os.killpg(self._process.pid, signal.SIGKILL)
        return status


class _Relay(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.WARNING)
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Warning(record.getMessage()))

    def send(self, message: Outcome | Warning) -> None:
        assert self.lock
        with self.lock, suppress(OSError):
            self._connection.send(message)


def serve(descriptor: int, slot: int, sweep: int) -> None:
    """The worker's end."""
    os.set_inheritable(descriptor, False)
    connection, is_busy = Connection(descriptor), threading.Event()
    logging.getLogger("troupe").addHandler(relay := _Relay(connection))
    # The user's modules register once more what `_unpack` has brought.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    with suppress(KeyboardInterrupt, EOFError, OSError):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that envs are closed
        threading.Thread(target=_stop_with_sweep, args=[sweep, is_busy], daemon=True).start()
        while True:
            packed = connection.recv_bytes()
            is_busy.set()
            outcome = _train(packed, slot)
            is_busy.clear()
            relay.send(outcome)


def _train(packed: bytes, slot: int) -> Outcome:
    try:
        trial = _unpack(packed)
        trial.folder.path.mkdir(exist_ok=True)
        with trial.folder.log.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
    except Exception as error:
        return f"It could not start in a process of its own: {error!r}. Try parallel=1."
    return trial.train(slot)


def _stop_with_sweep(sweep: int, is_busy: threading.Event) -> None:
    os.read(0, 1)
    threading.Thread(target=_kill_if_orphaned, args=[sweep], daemon=True).start()
    is_busy.wait()  # An idle worker leaves by itself.
    os.kill(os.getpid(), signal.SIGTERM)


def _kill_if_orphaned(sweep: int) -> None:
    """An env may hang, and nobody is left to do this."""
    while os.getppid() == sweep:
        time.sleep(1)
    time.sleep(_SAVING_S)
    os.killpg(0, signal.SIGKILL)
