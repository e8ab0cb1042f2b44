"""A stand-alone shard's metrics, for Prometheus."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from replay_server import replay_pb2 as wire
from replay_server.shard import Shard

GAUGES = ("size", "bytes", "max_bytes")


def families(shard: Shard) -> Iterator[Metric]:
    for name, value in shard.call("Stats", wire.StatsRequest()).counts.items():
        family = GaugeMetricFamily if name in GAUGES else CounterMetricFamily
        yield family(f"troupe_replay_{name}", f"The replay's {name}", value)
    calls = CounterMetricFamily("troupe_replay_calls", "Calls answered", labels=["method"])
    seconds = CounterMetricFamily(
        "troupe_replay_call_seconds", "Time to answer them, waiting included", labels=["method"]
    )
    for method, (count, total_s) in list(shard.timings.items()):
        calls.add_metric([method], count)
        seconds.add_metric([method], total_s)
    yield from (calls, seconds)
