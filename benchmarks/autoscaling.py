"""`actors.count: auto` with `actors.max=64` and a slow learner, on Ray's fake node provider.

Once it has settled, the run is scaled to twice as many actors, which gives the best rate. The
actors needed are that rate over one actor's. Then a resume gives them back to `auto`.
"""

import argparse
import subprocess
import tempfile
import time

from harness import TROUPE
from on_nodes import SLEEPING, LoopbackLab, joined

STEADY_S = 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=30, help="for each rate")
arguments = parser.parse_args()


def settle(run, lab):
    """The seconds after which the counts of actors and workers stayed the same for long."""
    started = changed = time.monotonic()
    counts = None
    while time.monotonic() - changed < STEADY_S or not counts[0] or counts[0] != counts[1]:
        now = run.now("actors"), run.now("actors_wanted"), lab.autoscaled_workers()
        counts, changed = now, changed if now == counts else time.monotonic()
        run.wait_for(lambda: True, "nothing")
        time.sleep(1)
    rate = run.rate("trained_steps", arguments.seconds)
    return f"after {changed - started:.0f} s, {counts[0]} actors on {counts[2]} workers", rate


with tempfile.TemporaryDirectory() as scratch, LoopbackLab(scratch, cpus=4) as lab:
    lab.up_with_an_autoscaler(most_workers=16, idle_s=15)
    with joined(lab, *SLEEPING, "algorithm.batch_steps=1024", "actors.max=64") as run:
        run.wait_for_actors(1)
        one = run.rate("env_steps", 3)
        outcomes, many = {"From no workers": settle(run, lab)}, 2 * run.now("actors")
        subprocess.run([TROUPE, "scale", run.folder.path, str(many)], check=True)
        run.wait_for_actors(many)
        best = run.rate("trained_steps", arguments.seconds)
        workers = lab.autoscaled_workers()
        run.__exit__()
        run.start("actors.count=auto", "actors.max=64")
        outcomes[f"From {workers} workers"] = settle(run, lab)
print(f"The best rate is {best:,.0f} steps a second, for which {best / one:.1f} actors are needed.")
for start, (counts, rate) in outcomes.items():
    print(f"{start}: {counts}, at {rate / best:.0%} of the best rate")
