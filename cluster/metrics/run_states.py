"""The state of each run in some folders, as a Prometheus endpoint.

A run's own endpoint vanishes whether it crashes or ends well, so only its folder can tell which.
"""

import argparse
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from actors.errors import InputError
from cluster.run_folder import RunFolder
from replay_server.exporter import export


def find_runs(paths: Sequence[Path]) -> Iterator[tuple[str, RunFolder, dict[str, Any]]]:
    """Each run's name, folder and status. A path is a run, or holds runs up to two levels down."""
    for path in paths:
        for file in (
            each for depth in range(3) for each in path.glob("*/" * depth + "status.json")
        ):
            with suppress(InputError, KeyError):
                folder = RunFolder(file.parent)
                name = file.parent.relative_to(path if file.parent != path else path.parent)
                yield str(name), folder, folder.read_status()


def _families(paths: Sequence[Path]) -> Iterator[Metric]:
    states = GaugeMetricFamily("troupe_run_state", "1 for its state", labels=["run", "state"])
    silences = GaugeMetricFamily("troupe_run_silent_seconds", "Since it reported", labels=["run"])
    for name, folder, status in find_runs(paths):
        with suppress(OSError, ValueError):  # It has just been deleted.
            files = (each for each in (folder.status, folder.metrics) if each.exists())
            silences.add_metric([name], time.time() - max(each.stat().st_mtime for each in files))
            states.add_metric([name, status["state"]], 1)
    yield from (states, silences)


def serve_states(paths: Sequence[Path], host: str, port: int) -> AbstractContextManager[str]:
    """Serve until the block ends, and give the URL."""
    return export(partial(_families, paths), host, port)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9465)
    given = parser.parse_args()
    with serve_states([path.resolve() for path in given.folders], given.host, given.port) as url:
        print(url, flush=True)
        signal.pause()
