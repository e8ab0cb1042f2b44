"""How soon a run is back at its speed after half of its actors are killed."""

import argparse
import tempfile
import time

from live import LiveRun

WINDOW_S = 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithms", nargs="*", default=["a3c", "impala", "es", "apex"])
parser.add_argument("--actors", type=int, default=4)
arguments = parser.parse_args()

for name in arguments.algorithms:
    words = [f"algorithm.name={name}", "env.id=plain_envs:Sleepy", "env.index_kwarg=index"]
    words += [f"actors.count={arguments.actors}", "actors.envs=8", "stop.steps=1e12"]
    trials = [f"algorithm.population={8 * arguments.actors - 2}", "algorithm.centre_episodes=2"]
    words += trials if name == "es" else ["algorithm.unroll=8"]
    with tempfile.TemporaryDirectory() as scratch, LiveRun(scratch, *words) as run:
        run.wait_for_actors(arguments.actors)
        before, killed_at = run.rate("env_steps", 10), run.now("seconds")
        for actor in run.actors()[::2]:
            actor.kill()
        time.sleep(20)
        lines = [line for line in run.folder.recent_metrics() if line["seconds"] > killed_at]
        shares = {
            b["seconds"] - killed_at: (b["env_steps"] - a["env_steps"])
            / (b["seconds"] - a["seconds"])
            / before
            for a, b in zip(lines, lines[WINDOW_S:], strict=False)
        }
        back_s = next((f"{s:.0f} s" for s, share in shares.items() if share >= 0.9), "over 20 s")
        print(
            f"{name}: {WINDOW_S} s at 90% of {before:,.0f} steps a second end after {back_s}",
            flush=True,
        )
