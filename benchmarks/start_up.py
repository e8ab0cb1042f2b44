"""How long the command takes to print help, and to take its first env step."""

import os
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

from harness import TROUPE, train

os.chdir(Path(__file__).parent)  # So that the command finds plain_envs, as it would a user's.


def first_step_s(address: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        file, started = Path(scratch, "stepped"), time.time()
        env = "env.id=plain_envs:Punctual", f"env.kwargs.file={file}"
        with train("cartpole", *env, "stop.steps=1", f"cluster.address={address}"):
            return file.stat().st_mtime - started


def first_packet_s(address: str) -> float:
    with train("pong", "stop.steps=1", f"cluster.address={address}") as run:
        return run.metrics[-1]["seconds"]


help_once = partial(subprocess.run, [TROUPE, "--help"], check=True, capture_output=True)
print(f"troupe --help: {median(timeit.repeat(help_once, number=1, repeat=9)):.2f} s")
for what, measure in {"first step": first_step_s, "pong's first unroll": first_packet_s}.items():
    for address in ("local", "serial"):
        seconds = sorted(measure(address) for _ in range(3))
        print(f"{what}, {address}:", *(f"{each:.1f}" for each in seconds), "s", flush=True)
