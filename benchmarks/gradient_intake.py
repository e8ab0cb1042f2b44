"""How many `a3c` actors on Pong one core of the learner can serve, from the cost of each side.

An actor is timed alone. The learner is timed with a node of actors that send one real gradient
again and again, since real ones would leave it idle on so few cores.
"""

import argparse
import tempfile

from harness import NO_MUON
from limits import seconds_per_call, setup_of
from on_nodes import LoopbackLab, core_seconds_per_step, joined, named

from actors.process import compute_threads
from actors.seeds import stream
from learner.algorithms.a2c import GradientActor
from learner.protocol import ActorContext

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--actors", type=int, default=16, help="on the one worker node")
parser.add_argument("--seconds", type=float, default=15)
arguments = parser.parse_args()

with compute_threads(1):
    setup = setup_of("pong-a3c", "cluster.address=serial")
    actor = GradientActor(setup, ActorContext(stream(0), 1, lambda: None))
    actor_s = seconds_per_call(lambda: actor.collect(0), 5) / actor.collect(0).steps
print(f"An actor makes {1 / actor_s:,.0f} steps a second.")

count = arguments.actors
words = "algorithm.name=probes:RepeatedA3C", f"actors.count={count}", "learner.threads=1"
with tempfile.TemporaryDirectory() as scratch, LoopbackLab(scratch, cpus=count, store_gb=1) as lab:
    lab.up()
    lasting = "algorithm.muon_decay_steps=1e12"
    for name, optimizer in {"Adam": NO_MUON, "Adam and Muon": lasting}.items():
        with joined(lab, "pong-a3c", *words, optimizer) as run:
            run.wait_for(lambda: run.now("gradients_per_update") == count, "a mean of them all")
            keys, groups = ("sent_bytes", "updates"), ([run.driver], named(lab, "head", "raylet"))
            before = list(map(run.now, keys))
            learner_s, ray_s = core_seconds_per_step(run, groups, arguments.seconds)
            sent, updates = (run.now(key) - old for key, old in zip(keys, before, strict=True))
        print(
            f"With {name}, the learner can serve {actor_s / learner_s:,.0f}, or "
            f"{actor_s / (learner_s + ray_s):,.0f} if Ray's transfers share its core. For each "
            f"mean of {count} gradients the node is sent {sent / updates / 1e6:.1f} MB.",
            flush=True,
        )
