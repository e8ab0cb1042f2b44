"""What a learner can take in, what crosses between nodes, and what a scrape costs."""

import tempfile
import time
import urllib.request

from live import LiveRun

from actors.seeds import stream
from cluster.ray_backend.serialization import SerializedPacket
from cluster.run.resolution import resolve
from learner.base.actor import UnrollActor
from learner.protocol import ActorContext
from troupe.experiments import override, parse_overrides

WORDS = ["env.id=ALE/Breakout-v5", "actors.count=1", "actors.envs=16", "algorithm.unroll=32"]
WORDS += ["algorithm.batch_steps=512", "stop.steps=1e12"]
SCRAPES = 500

setup = resolve(override({}, parse_overrides([*WORDS, "algorithm.name=impala"]))).setup
actor = UnrollActor(setup, ActorContext(stream(0), 1, lambda: None))
packets = [actor.collect(0) for _ in range(20)]
messages = [SerializedPacket.of(packet, compress=True) for packet in packets]
steps, started = sum(packet.steps for packet in packets), time.perf_counter()
for message in messages:
    message.open()
unpack_s = (time.perf_counter() - started) / steps
print(f"Between nodes: {sum(message.size for message in messages) / steps:,.0f} bytes a step")

with (
    tempfile.TemporaryDirectory() as scratch,
    LiveRun(scratch, "algorithm.name=probes:Intake", *WORDS) as run,
):
    run.wait_for_actors(1)
    rate = run.rate("trained_steps", 15)
    print(f"Intake: {rate:,.0f} steps a second; {1 / (1 / rate + unpack_s):,.0f} if decompressing")

    # A difference of 1% in throughput is lost in noise, so count the processor's time instead.
    run.actors()[0].suspend()
    url, direct = (
        run.folder.read_status()["metrics_url"],
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
    )
    time.sleep(1)
    before = sum(run.driver.cpu_times()[:2])
    for _ in range(SCRAPES):
        direct.open(url).read()
    scrape_s = (sum(run.driver.cpu_times()[:2]) - before) / SCRAPES
    run.actors()[0].resume()
    print(f"A scrape takes the learner {scrape_s * 1e3:.1f} ms: {scrape_s:.2%} of every second")
