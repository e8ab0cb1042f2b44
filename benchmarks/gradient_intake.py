"""How many `a3c` actors on Pong one core of the learner can serve, from the cost of each side."""

import argparse
import tempfile

from harness import NO_MUON
from on_nodes import LoopbackLab, core_seconds_per_step, joined, named

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("overrides", nargs="*", default=[NO_MUON], help="of the recipe pong-a3c")
parser.add_argument("--actors", type=int, default=16, help="on the one worker node")
parser.add_argument("--seconds", type=float, default=40)
arguments = parser.parse_args()

count = arguments.actors
with tempfile.TemporaryDirectory() as scratch, LoopbackLab(scratch, cpus=count, store_gb=1) as lab:
    lab.up()
    words = f"actors.count={count}", "learner.threads=1", "learner.device=cpu"
    with joined(lab, "pong-a3c", *words, *arguments.overrides) as run:
        run.wait_for_actors(count)
        run.wait_for(lambda: run.now("gradients_per_update") == count, "a mean of all gradients")
        keys = "sent_bytes", "updates"
        before = list(map(run.now, keys))
        groups = [run.driver], named(lab, "head", "raylet"), named(lab, "worker1", "ray::RayWorker")
        learner, ray, actors = core_seconds_per_step(run, groups, arguments.seconds)
        sent, updates = (run.now(key) - old for key, old in zip(keys, before, strict=True))
        print(
            f"An actor makes {1 / actors:,.0f} steps a second of its core. The learner can serve "
            f"{actors / learner:,.0f}, or {actors / (learner + ray):,.0f} if Ray's transfers on "
            f"its node share its core. For each mean of {count} gradients the node is sent "
            f"{sent / updates / 1e6:.1f} MB."
        )
