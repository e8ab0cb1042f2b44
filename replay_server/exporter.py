"""A Prometheus endpoint with a registry of its own."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector


class _Collector(Collector):
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()


@contextmanager
def export(families: Callable[[], Iterable[Metric]], host: str, port: int) -> Iterator[str]:
    """Serve until the block ends, and give the URL. Raises OSError if it cannot listen."""
    registry = CollectorRegistry()
    registry.register(_Collector(families))
    server, _ = start_http_server(port, host, registry)
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
    finally:
        with suppress(OSError):  # This wakes its thread, which else looks only twice a second.
            server.socket.shutdown(socket.SHUT_RDWR)
        server.shutdown()
        server.server_close()
