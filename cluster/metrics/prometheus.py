"""The run's metrics as a Prometheus endpoint. No series belongs to one actor, so they stay few."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from actors.errors import InputError
from cluster.config.schema import MetricsSettings
from cluster.metrics.tracker import COUNTERS, INFO_PREFIX, REPLAY_COUNTS, TIME_PREFIX, Tracker
from learner.protocol import POLICY_PREFIX
from replay_server.exporter import export

_RENAMED = {"actors": "actors_alive", "seconds": "run_seconds"}
_COUNTERS = {*COUNTERS, *(f"replay_{name}" for name in (*REPLAY_COUNTS, "unsent"))}


def _families(tracker: Tracker) -> Iterator[Metric]:
    # The user's keys are any text, so they go in a label and not in a name.
    infos = GaugeMetricFamily("troupe_episode_info", "Means of env.info_keys", labels=["key"])
    customs = GaugeMetricFamily("troupe_custom", "Metrics logged by callbacks", labels=["key"])
    policies = GaugeMetricFamily(
        "troupe_policy", "Metrics of each policy", labels=["policy", "key"]
    )
    times = CounterMetricFamily(
        "troupe_time_seconds", "Where each role's time goes", labels=["role", "activity"]
    )
    for key, value in tracker.snapshot().items():
        if key.startswith(INFO_PREFIX):
            infos.add_metric([key.removeprefix(INFO_PREFIX)], value)
        elif key in tracker.logged:
            customs.add_metric([key], value)
        elif key.startswith(POLICY_PREFIX):
            policies.add_metric(key.removeprefix(POLICY_PREFIX).rsplit("/", 1), value)
        elif key.startswith(TIME_PREFIX):
            times.add_metric(key.removeprefix(TIME_PREFIX).split("_", 1), value)
        elif value is not None:
            family = CounterMetricFamily if key in _COUNTERS else GaugeMetricFamily
            name = re.sub(r"\W", "_", _RENAMED.get(key, key), flags=re.ASCII)
            yield family(f"troupe_{name}", f"{key} in metrics.jsonl", value)
    yield from (infos, customs, policies, times)


@contextmanager
def serve_metrics(settings: MetricsSettings, tracker: Tracker) -> Iterator[str]:
    """Serve until the block ends, and give the URL."""
    host, port = settings.host, settings.port or 0
    with ExitStack() as stack:
        try:
            url = stack.enter_context(export(partial(_families, tracker), host, port))
        except OSError as error:
            raise InputError(
                f"metrics: cannot listen on {host}:{port} ({error.strerror}). "
                "Change metrics.host or metrics.port; a port of null takes a free one."
            ) from error
        yield url
