"""What it costs a learner to take packets in, what crosses between nodes, and what a scrape costs.

An actor on another node sends one real rollout of Breakout again and again. The learners fetch,
decompress, join and stack the packets, and feed the normalisers, but make no gradient steps.
"""

import argparse
import tempfile
import time
import urllib.request

from on_nodes import LoopbackLab, core_seconds_per_step, joined, named

WORDS = ["algorithm.name=probes:Intake", "env.id=ALE/Breakout-v5", "actors.count=1"]
WORDS += ["algorithm.unroll=32", "learner.threads=1", "learner.device=cpu"]
SCRAPES = 500

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--learners", type=int, nargs="+", default=[1, 2, 8])
parser.add_argument("--envs", type=int, default=16, help="in each packet")
parser.add_argument("--share", type=int, default=2048, help="each learner's steps of a batch")
parser.add_argument("--seconds", type=float, default=10)
arguments = parser.parse_args()


def scrape_s(run):
    url, direct = run.folder.read_status()["metrics_url"], urllib.request.ProxyHandler({})
    time.sleep(1)
    before, opener = sum(run.driver.cpu_times()[:2]), urllib.request.build_opener(direct)
    for _ in range(SCRAPES):
        opener.open(url).read()
    return (sum(run.driver.cpu_times()[:2]) - before) / SCRAPES


with tempfile.TemporaryDirectory() as scratch, LoopbackLab(scratch, cpus=16) as lab:
    lab.up()
    for count in arguments.learners:
        sizes = f"actors.envs={arguments.envs}", f"algorithm.batch_steps={arguments.share * count}"
        with joined(lab, *WORDS, *sizes, f"learner.count={count}") as run:
            run.wait_for_actors(1)
            learners = [run.driver, *named(lab, "worker1", "ray::RayLearner")]
            costs = core_seconds_per_step(run, [[each] for each in learners], arguments.seconds)
            size = run.now("received_bytes") / run.now("env_steps")
            print(
                f"{count} learners: the busiest allows {1 / max(costs) / count:,.0f} steps a "
                f"second for each, and the idlest {1 / min(costs) / count:,.0f}. "
                f"A step is {size:,.0f} bytes.",
                flush=True,
            )
            if count == 1:
                (actor := named(lab, "worker1", "ray::RayWorker")[0]).suspend()
                print(f"A scrape takes the learner {scrape_s(run) * 1e3:.1f} ms")
                actor.resume()
