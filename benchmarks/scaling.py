"""Steps a second with 1 and with 32 actors whose envs sleep."""

import argparse
import subprocess
import tempfile
import time

from harness import TROUPE
from live import LiveRun

SETTINGS = {
    "a3c": [],
    "impala": ["algorithm.batch_steps=512"],
    # Eight trials for each of 32 actors
    "es": ["algorithm.population=248", "algorithm.centre_episodes=8"],
    "apex": ["algorithm.samples_per_insert=null"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithms", nargs="*", default=list(SETTINGS))
parser.add_argument("--actors", type=int, default=32)
parser.add_argument("--seconds", type=int, default=20)
arguments = parser.parse_args()

for name in arguments.algorithms:
    words = [f"algorithm.name={name}", "env.id=plain_envs:Sleepy", "env.index_kwarg=index"]
    words += ["actors.count=1", "actors.envs=8", "stop.steps=1e12", *SETTINGS[name]]
    key, count = "replay_inserted" if name == "apex" else "trained_steps", arguments.actors
    with tempfile.TemporaryDirectory() as scratch, LiveRun(scratch, *words) as run:
        run.wait_for(lambda run=run, key=key: run.now(key), "the first steps")
        one = run.rate(key, arguments.seconds)
        subprocess.run([TROUPE, "scale", run.folder.path, str(count)], check=True)
        run.wait_for_actors(count)
        time.sleep(5)
        many = run.rate(key, arguments.seconds)
        share = many / one / count
        print(
            f"{name}: {one:,.0f} with one, {many:,.0f} with {count}: {share:.0%} of linear",
            flush=True,
        )
