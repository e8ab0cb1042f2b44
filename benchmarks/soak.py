"""Memory, file descriptors and Ray's object store over long runs of Ape-X and IMPALA."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

import psutil
from live import LiveRun

RUNS = {"pong-apex": ["replay.capacity=3e4"], "pong-impala": []}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=30)
arguments = parser.parse_args()


def sample(run):
    memory = descriptors = 0
    for process in (run.driver, *run.family()):
        with suppress(psutil.Error):
            # Private memory, since the shared share depends on what else the machine runs
            memory += process.memory_info().rss - process.memory_info().shared
            descriptors += process.num_fds()
    maps = (each for process in (run.driver, *run.actors()) for each in process.memory_maps())
    return memory / 1e6, descriptors, max(m.rss for m in maps if "plasma" in m.path) / 1e6


def soak(recipe):
    words = [recipe, *RUNS[recipe], "stop.return=null", "stop.steps=1e12", "checkpoint.every_s=60"]
    with tempfile.TemporaryDirectory() as scratch, LiveRun(scratch, *words) as run:
        run.wait_for(lambda: run.now("updates"), "an update", 1200)
        samples = []
        while run.now("seconds") < 60 * arguments.minutes:
            run.wait_for(lambda: time.sleep(10) or True, "a sample")
            samples.append(sample(run))
        sixth = len(samples) // 6
        early, late = samples[2 * sixth : 3 * sixth], samples[-sixth:]
        for i, name in enumerate(
            ("MB of memory", "file descriptors", "MB of object store touched")
        ):
            a, b = (median(each[i] for each in part) for part in (early, late))
            print(f"{recipe}: {a:,.0f} then {b:,.0f} {name} ({b / a - 1:+.1%})", flush=True)
        print(f"{recipe}: {run.now('env_steps'):,} steps, {run.now('updates'):,} updates")


with ThreadPoolExecutor() as threads:
    list(threads.map(soak, RUNS))
