"""A run on the clusters that the tests build from this machine's processes."""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from live import LiveRun

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from lab import LoopbackLab, NamespaceLab  # noqa: F401

SLEEPING = ["algorithm.name=probes:Sleeping", "algorithm.unroll=32", "algorithm.muon_lr=0"]
SLEEPING += ["env.id=plain_envs:Drowsy", "env.index_kwarg=index", "actors.envs=8"]


@contextmanager
def joined(lab, *words):
    """A run whose learner is on the head of a `LoopbackLab`."""
    address = f"cluster.address=127.0.0.1:{lab.port}"
    with tempfile.TemporaryDirectory() as scratch:
        run = LiveRun(scratch, *words, address, "stop={return: null, steps: 1e15}")
        run.env = lab.driver_env()
        with run:
            yield run


def core_seconds_per_step(run, groups, seconds):
    """For each group of processes. Unlike the time on the clock, it hardly depends on the load."""

    def read():
        steps = run.now("trained_steps")
        run.wait_for(lambda: run.now("trained_steps") != steps, "an update")
        spent = [sum(sum(each.cpu_times()[:2]) for each in group) for group in groups]
        return run.now("trained_steps"), spent

    first_steps, before = read()
    time.sleep(seconds)
    steps, after = read()
    return [(end - start) / (steps - first_steps) for start, end in zip(before, after, strict=True)]


def named(lab, node, word):
    return [each for each in lab.processes(node) if word in " ".join(each.cmdline()[:1])]
