"""A run that is watched, and meddled with, while it trains."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import TROUPE

from cluster.run_folder import RunFolder

_WARM_UP_S = 2.0


def wait_until(condition, timeout_s, what):
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s} s for {what}.")
        time.sleep(0.2)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class LiveRun:
    """It runs in the benchmarks' folder, and so finds their envs."""

    env = None

    def __init__(self, scratch, *words):
        self.folder, self.log = RunFolder(Path(scratch, "run")), Path(scratch, "log")
        # An evaluator's process would pass for an actor's. evaluation_cost.py measures its cost.
        self.words = [
            TROUPE,
            "train",
            *words,
            "eval.episodes=0",
            f"out={self.folder.path}",
            "--or-resume",
        ]

    def start(self, *more):
        with self.log.open("a") as log:
            self.launch(*more, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            # Through a pipe, so that a limit on the driver's files does not silence it.
            self._copier = subprocess.Popen(["cat"], stdin=self.driver.stderr, stdout=log)
            self.driver.stderr.close()
        return self

    __enter__ = start

    def launch(self, *more, prefix=(), **options):
        """Start it with no log. The options are those of Popen."""
        words = [*prefix, *self.words, *more]
        self.driver = psutil.Popen(words, cwd=Path(__file__).parent, **{"env": self.env} | options)

    def __exit__(self, *error):
        if self.driver.poll() is None:
            self.driver.terminate()
            self.driver.resume()
            self.driver.wait(120)

    def now(self, key):
        return (self.folder.recent_metrics() or [{}])[-1].get(key, 0)

    def wait_for(self, condition, what, timeout_s=300):
        def check():
            if self.driver.poll() is not None:
                raise RuntimeError(f"The run ended:\n{self.log.read_text()[-3000:]}")
            return condition()

        wait_until(check, timeout_s, what)

    def wait_for_actors(self, count):
        self.wait_for(
            lambda: self.now("actors") == count and self.now("updates"), f"{count} actors"
        )

    def rate(self, key, seconds):
        """Per second, from one change of a counter to the first that is `seconds` later."""
        marks = []
        for pause_s in (0, seconds):
            time.sleep(pause_s)
            before = self.now(key)
            self.wait_for(lambda before=before: self.now(key) != before, key)
            marks.append(self.folder.recent_metrics()[-1])
        return (marks[1][key] - marks[0][key]) / (marks[1]["seconds"] - marks[0]["seconds"])

    def family(self, word=""):
        """The driver's descendants whose command lines hold this."""
        found = []
        for process in self.driver.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (is_alive(process) and word in " ".join(process.cmdline()))
        return found

    def actors(self):
        return self.family("ray::RayWorker")


def steady_rate(*words, seconds, key="trained_steps"):
    """A counter's growth per second in the real command, once all its actors are at work."""
    endless = "stop={return: null, steps: 1e15}"
    with tempfile.TemporaryDirectory() as scratch, LiveRun(scratch, *words, endless) as run:
        run.wait_for(lambda: run.now("updates"), "an update")
        run.wait_for_actors(run.now("actors_wanted"))
        time.sleep(_WARM_UP_S)
        return run.rate(key, seconds)
