"""The process from which a private Ray's workers are forked, with torch and Ray already imported.

A worker then starts in milliseconds instead of seconds, and all share those libraries' memory.
When the driver ends, however it does, the server ends the workers and deletes Ray's folder.
"""

import atexit
import ctypes
import gc
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
from threadpoolctl import threadpool_limits

FORKS_WORKERS = sys.platform == "linux"  # The system libraries of macOS do not survive a fork.
_PR_SET_PDEATHSIG = 1
_PRELOADED = "cluster.ray_backend.worker", "cluster.run.training"
_forked_early: list[tuple[socket.socket, Any]] = []


@contextmanager
def forked_early() -> Iterator[None]:
    """A copy of this process, which has torch already, is the server of a run within the block.

    Enter it before any GPU or env has been started.
    """
    if FORKS_WORKERS and threading.active_count() == 1 and "ray" not in sys.modules:
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            ours.close()
            atexit._clear()
            _exit_after(lambda: _serve(theirs))
        theirs.close()
        _forked_early.append((ours, psutil.Process(pid)))
    try:
        yield
    finally:
        while _forked_early:
            _end(*_forked_early.pop())


@contextmanager
def fork_server(home: Path, is_fresh: bool) -> Iterator[list[str]]:
    """It gives the words that go before a worker's program.

    `is_fresh` asks for a new interpreter, which loads its libraries under today's variables.
    """
    if _forked_early and not is_fresh:
        line, process = _forked_early.pop()
    else:
        line, theirs = socket.socketpair()
        with theirs:
            words = [sys.executable, "-P", "-m", __name__]
            process = subprocess.Popen(words, stdin=theirs.fileno(), process_group=0)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := str(home / "workers"))
            listener.listen(socket.SOMAXCONN)
            socket.send_fds(line, [b"."], [listener.fileno()])
        line.sendall(json.dumps([str(home), dict(os.environ)]).encode() + b"\n")
        yield [sys.executable, "-ISB", str(Path(__file__).with_name("fork_client.py")), path]
    finally:
        _end(line, process)


def _end(line: socket.socket, server: Any) -> None:
    _kill_children(server.pid)
    with line, suppress(psutil.NoSuchProcess):
        server.kill()
        server.wait()


def _receive(line: socket.socket) -> tuple[list[int], Any]:
    """File descriptors and a message. The variables that come with it become this process's."""
    descriptors = socket.recv_fds(line, 1, 3)[1]
    with line.makefile() as text:
        message, variables = json.loads(text.readline() or "[null, {}]")
    os.environ.clear()
    os.environ.update(variables)
    return descriptors, message


def _serve(driver: socket.socket) -> None:
    os.setpgid(0, 0)  # A Ctrl-C or a hangup is for the driver, which has yet to save the run.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    descriptors, home = _receive(driver)
    if not home:
        return
    os.chdir(home)
    listener = socket.socket(fileno=descriptors[0])
    if FORKS_WORKERS:
        _preload()
        while select.select([driver, listener], [], [])[0] == [listener]:
            with listener.accept()[0] as client:
                if not os.fork():
                    driver.close()
                    listener.close()
                    _exit_after(lambda: _work(client))
    listener.close()
    driver.recv(1)
    _kill_children(os.getpid())
    shutil.rmtree(home, ignore_errors=True)


def _preload() -> None:
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    if "OMP_NUM_THREADS" not in os.environ:  # Ray would set it to 1 before NumPy is loaded.
        threadpool_limits(1, "blas")
    gc.freeze()  # A collection would copy every page that the workers share.
    gc.enable()


def _work(client: socket.socket) -> None:
    """The raylet would have done the same for a process of its own."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # None outlives a killed server.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with client:
        descriptors, sys.argv = _receive(client)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    runpy.run_path(sys.argv[0], run_name="__main__")


def _kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code that made it."""
    try:
        work()
    except Exception:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=os.dup(0)))
