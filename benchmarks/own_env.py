"""IMPALA on a plain Python env of 100 µs a step, beside that env alone; and a loaded policy."""

import os
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import peer_rate, train

import troupe
from replay_server.limits import cpu_count

BARE = """
import sys, time, plain_envs
env = plain_envs.Busy(sys.argv[1], int(sys.argv[2]))
env.reset(seed=0)
started, steps = time.perf_counter(), 0
while time.perf_counter() - started < 5:
    steps += 1
    if env.step(0)[2]:
        env.reset()
print(steps / (time.perf_counter() - started))
"""
LOAD = "import sys, troupe; troupe.load_policy(sys.argv[1]); assert 'ray' not in sys.modules"

os.chdir(Path(__file__).parent)  # So that the command finds plain_envs, as it would a user's.
# A fixed amount of work, since waiting for the clock would hide time lost to other processes.
rounds = round(100e-6 * 1e6 / min(timeit.repeat(lambda: sum(range(10**6)), number=1)))


def alone(space):
    with ThreadPoolExecutor() as threads:
        each = (Path(sys.executable), BARE, space, rounds)
        return sum(threads.map(lambda _: peer_rate(*each), range(cpu_count())))


for space in ("box", "dict"):
    before = alone(space)
    words = ["env.id=plain_envs:Busy", f"env.kwargs={{space: {space}, rounds: {rounds}}}"]
    with train("algorithm.name=impala", "stop.seconds=25", *words) as result:
        # Before and after, since a machine's speed drifts.
        ours, bare = result.rate("trained_steps"), (before + alone(space)) / 2
        print(f"{space}: {ours:,.0f} steps a second; the env alone {bare:,.0f}; {ours / bare:.0%}")
        print(f"  the actors' time: {result.actor_shares()}")
        policy, (obs, _) = troupe.load_policy(result.folder), troupe.make_env(result.folder).reset()
        act_s = timeit.timeit("policy.act(obs)", globals=globals(), number=10_000) / 10_000
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", LOAD, result.folder], check=True)
        load_s = time.perf_counter() - started
        print(f"  act: {act_s * 1e6:.0f} µs; a new process that loads the policy: {load_s:.2f} s")
