"""The commands that look at a live run or steer it, here or on a cluster. They load no torch."""

import json
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from actors.errors import InputError, RunError
from cluster import controls
from cluster.run_folder import RunFolder
from troupe.cli.common import reporting_errors, say
from troupe.cli.options import ClusterOption

_RUN_HELP = "A run folder; with --cluster, a run's name."
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help=_RUN_HELP)]
_ANSWER_S, _POLL_S = 10.0, 0.1


def _on_head(
    cluster: Path, command: str, run: Path, *words: str, options: tuple[str, ...] = ()
) -> None:
    from troupe.remote.clusters import Cluster

    remote = Cluster(cluster)
    found = remote.find(str(run))
    if command == "stop" and found["state"] == "starting":
        remote.head.ask("abort", job_id=found["id"])
        raise typer.Exit
    name = found["name"]
    raise typer.Exit(remote.head.run("troupe", command, *options, "--", name, *words))


def _live(run: Path) -> RunFolder:
    folder = RunFolder(run)
    if (state := folder.read_status()["state"]) != "running":
        raise InputError(
            f"{folder.path} is not running but {state}. troupe resume goes on with it."
        )
    return folder


def _request(folder: RunFolder, request: str, value: object = "") -> None:
    try:
        file = controls.send(folder.path, request, value)
    except OSError as error:
        raise RunError(f"Cannot write to {folder.path}: {error.strerror}.") from error
    if not _wait(lambda: not file.exists() or not folder.is_live(), _ANSWER_S):
        say("The run is busy, and will see the request after its update.")


def _wait(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return condition()


@reporting_errors()
def status(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help=_RUN_HELP)] = None,
    cluster: ClusterOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it all as JSON.")] = False,
) -> None:
    """Say how a run is doing, and what holds it back. --cluster alone lists its runs."""
    if cluster and run:
        _on_head(cluster, "status", run, options=("--json",) * as_json)
    elif cluster:
        from troupe.remote.clusters import Cluster

        runs = Cluster(cluster).runs()
        lines = (
            f"{r['state']:<12}{'safe' if r['is_safe'] else 'not pulled':<12}{r['name']}"
            for r in runs
        )
        print(json.dumps(runs) if as_json else "\n".join(lines) or "The cluster has no runs.")
    elif run:
        from troupe.status import read_status

        found = read_status(RunFolder(run))
        print(json.dumps(asdict(found)) if as_json else found.summary())
    else:
        raise InputError("Give a run folder, or --cluster.")


@reporting_errors()
def scale(
    run: RunArgument,
    count: Annotated[int, typer.Argument(metavar="N", min=1, max=controls.MAX_ACTORS)],
    cluster: ClusterOption = None,
) -> None:
    """Change a live run's number of actors."""
    if cluster:
        _on_head(cluster, "scale", run, str(count))
    _request(_live(run), "scale", count)
    say(f"The run is scaling to {count} actors. troupe status shows how many are alive.")


@reporting_errors()
def stop(run: RunArgument, cluster: ClusterOption = None) -> None:
    """Save a live run and stop it."""
    if cluster:
        _on_head(cluster, "stop", run)
    _request(folder := _live(run), "stop")
    _wait(lambda: not folder.is_live(), float("inf"))
    ended = folder.read_status()
    if ended["state"] not in ("stopped", "finished"):
        cause = ended.get("error") or "It ended without saying why."
        raise RunError(f"The run did not stop cleanly. {cause}")
    say(f"The run is {ended['state']}. troupe resume goes on with it.")


@reporting_errors()
def logs(
    run: RunArgument,
    cluster: ClusterOption = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Until the run ends.")] = False,
) -> None:
    """Print what a submitted run has said."""
    if cluster:
        _on_head(cluster, "logs", run, options=("-f",) * follow)
    if not (folder := RunFolder(run)).log.exists():
        raise InputError(
            f"{folder.path} has no log. Only submitted runs do; others print to stderr."
        )
    with folder.log.open("rb") as file, suppress(BrokenPipeError):
        while True:
            goes_on = follow and folder.is_live()
            time.sleep(0.5 * follow)
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
            if not goes_on:
                break


@reporting_errors()
def monitor(
    runs: Annotated[
        list[Path] | None, typer.Argument(metavar="RUN...", help="Runs, or folders that get runs.")
    ] = None,
    cluster: ClusterOption = None,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="Prometheus's; 0 is any.")] = 0,
    data: Annotated[Path | None, typer.Option(help="Keep the history in this folder.")] = None,
    alertmanager: Annotated[
        str | None, typer.Option(metavar="URL", help="Send alerts to this Alertmanager.")
    ] = None,
) -> None:
    """Start Prometheus for these runs, or tunnel to a cluster's, and print where to look."""
    from cluster.metrics import monitoring

    signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(128 + signum))
    if cluster and alertmanager:
        raise InputError(
            "A cluster's Prometheus runs on its head. Set TROUPE_ALERTMANAGER in the cluster "
            "file's head_start_ray_commands instead."
        )
    with ExitStack() as stack:
        if cluster:
            from troupe.remote.clusters import Cluster

            ports, tick = Cluster(cluster).tunnel(port, stack)
        elif missing := [path for path in runs or [] if not path.expanduser().is_dir()]:
            raise InputError(f"{missing[0]} is no folder. Give a run, or a folder that gets runs.")
        else:
            local = monitoring.Monitor(runs or [Path("runs")], port, data, alertmanager, stack)
            ports, tick = local.ports, local.refresh
        for name, url in monitoring.links(ports).items():
            print(f"{name}: {url}", flush=True)
        say("Ctrl-C ends the monitor, and leaves the runs alone.")
        while True:
            time.sleep(1)
            tick()


COMMANDS = status, scale, stop, logs, monitor
