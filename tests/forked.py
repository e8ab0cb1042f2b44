"""The command in a process of its own, forked from one that has already imported torch.

That saves seconds on each. Tests of what the command imports, or of how its interpreter exits,
start the real one.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import DupFd
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
# Not Ray, which reads its settings as it is imported, nor the command, which starts its clock.
_CONTEXT.set_forkserver_preload(["troupe.api"])


class _Descriptor(int):
    def __reduce__(self):
        return _detach, (DupFd(int(self)),)


def _detach(duplicate):
    return duplicate.detach()


def _main(words, folder, env, outputs, network):
    os.setsid()
    if network:
        with Path(f"/proc/{network}/ns/net").open() as namespace:
            os.setns(namespace, os.CLONE_NEWNET)
    for number, descriptor in enumerate(outputs, 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    # As for a user, only the working folder holds envs.
    tests = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if entry and not Path(entry).is_relative_to(tests)]
    sys.argv = ["troupe", *words]
    from troupe.cli import main

    main()


class Forked:
    """Like a Popen with text pipes and a new session. It joins the `network` of that process."""

    def __init__(self, words, folder, env=None, network=None):
        self.args, (readers, writers) = [*map(str, words)], zip(os.pipe(), os.pipe(), strict=True)
        given = self.args, folder, dict(env or os.environ), [*map(_Descriptor, writers)], network
        self._process = _CONTEXT.Process(target=_main, args=given, daemon=True)
        self._process.start()
        for writer in writers:
            os.close(writer)
        self.stdout, self.stderr = map(os.fdopen, readers)
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, signum):
        if self.returncode is None:
            os.kill(self.pid, signum)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def wait(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout):
        threads = ThreadPoolExecutor()
        texts = [threads.submit(_read_all, pipe) for pipe in (self.stdout, self.stderr)]
        threads.shutdown(wait=False)
        self.wait(timeout)
        return [text.result(timeout) for text in texts]


def _read_all(pipe):
    with pipe:
        return pipe.read()
