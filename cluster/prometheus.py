"""The run's figures as a Prometheus endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from actors.errors import InputError
from cluster.schema import MetricsSettings
from cluster.tally import COUNTERS, INFO_PREFIX, Tally

_RENAMED = {"actors": "actors_alive", "seconds": "run_seconds"}


class _TallyCollector(Collector):
    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def collect(self) -> Iterator[Metric]:
        # The user's keys are any text, so they go in a label and not in a name.
        infos = GaugeMetricFamily("troupe_episode_info", "Means of env.info_keys", labels=["key"])
        for name, value in self._tally.snapshot().items():
            if name.startswith(INFO_PREFIX):
                infos.add_metric([name.removeprefix(INFO_PREFIX)], value)
            elif value is not None:
                family = CounterMetricFamily if name in COUNTERS else GaugeMetricFamily
                yield family(
                    f"troupe_{_RENAMED.get(name, name)}", f"{name} in metrics.jsonl", value
                )
        yield infos


@contextmanager
def serve_metrics(settings: MetricsSettings, tally: Tally) -> Iterator[str]:
    """Serve until the block ends, and give the URL."""
    registry = CollectorRegistry()
    registry.register(_TallyCollector(tally))
    try:
        server, _ = start_http_server(settings.port or 0, settings.host, registry)
    except OSError as error:
        raise InputError(
            f"metrics: cannot listen on {settings.host}:{settings.port or 0} ({error.strerror}). "
            "Change metrics.host or metrics.port; a port of null takes a free one."
        ) from error
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        yield f"http://{host}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
