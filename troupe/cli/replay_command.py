"""`troupe replay-server`. It loads no torch."""

import os
import signal
import sys
import threading
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option


class Store(StrEnum):
    auto = "auto"
    redis = "redis"
    memory = "memory"


def _count(text: str) -> int:
    """A whole number above zero, which may be written as 1e6."""
    number = float(text)
    if not (1 <= number < 2**62 and number.is_integer()):
        raise typer.BadParameter(f"{text} is no whole number above 0.")
    return int(number)


def _counted(description: str) -> object:
    return Option(parser=_count, metavar="N", help=description)


def _pem(description: str) -> object:
    return Option(exists=True, dir_okay=False, help=description)


def replay_server(
    host: Annotated[str, Option(help="Beyond loopback, set TROUPE_REPLAY_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes a free one.")] = 0,
    capacity: Annotated[int, _counted("The most items; the oldest go first.")] = 1_000_000,
    max_bytes: Annotated[int | None, _counted("Also evict to stay under this size.")] = None,
    alpha: Annotated[float, Option(help="The exponent of priorities; 0 is uniform.")] = 0.6,
    min_size: Annotated[int, _counted("Hold samples until so many items are in.")] = 1,
    samples_per_insert: Annotated[float | None, Option(help="Hold the side that leads.")] = None,
    store: Annotated[Store, Option(help="auto: Redis if there is one.")] = Store.auto,
    redis_url: Annotated[
        str | None, Option(help="Your own Redis. Put its password in TROUPE_REDIS_PASSWORD.")
    ] = None,
    tls_cert: Annotated[Path | None, _pem("Serve TLS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _pem("The certificate's private key.")] = None,
    metrics_host: Annotated[str, Option(help="Of the Prometheus endpoint.")] = "127.0.0.1",
    metrics_port: Annotated[int, Option(min=0, max=65_535, help="0 takes a free one.")] = 0,
) -> None:
    """Serve a prioritised replay to any program, and print its address."""
    from replay_server.errors import ReplayError
    from replay_server.exporter import export
    from replay_server.hosting.storage import open_shard
    from replay_server.metrics import families
    from replay_server.shard import ShardConfig
    from replay_server.transport import check_exposure, serve

    token = os.environ.get("TROUPE_REPLAY_TOKEN", "").strip()
    password = os.environ.get("TROUPE_REDIS_PASSWORD")
    stopped, signals = threading.Event(), []

    def stop(signum: int, frame: object) -> None:
        signals.append(signum)
        stopped.set()

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, stop)
    try:
        if bool(tls_cert) != bool(tls_key):
            raise ReplayError("Give both --tls-cert and --tls-key, or neither.")
        tls = (tls_key.read_bytes(), tls_cert.read_bytes()) if tls_key and tls_cert else None
        check_exposure(host, token)
        limits = capacity, max_bytes, alpha, min_size, samples_per_insert
        config = ShardConfig(*limits, store.value, redis_url, password)
        with ExitStack() as stack:
            shard = stack.enter_context(open_shard(config))
            address = stack.enter_context(serve(shard, host, port, token, tls))
            try:
                url = stack.enter_context(
                    export(lambda: families(shard), metrics_host, metrics_port)
                )
            except OSError as error:
                raise ReplayError(
                    f"Cannot listen on {metrics_host}:{metrics_port} ({error.strerror}). Change "
                    "--metrics-host or --metrics-port."
                ) from error
            print(f"Serving up to {capacity:,} items from {shard.place}.", file=sys.stderr)
            print(f"Metrics: {url}", file=sys.stderr)
            print(address, flush=True)
            stopped.wait()
    except ReplayError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    raise typer.Exit(128 + signals[0])
