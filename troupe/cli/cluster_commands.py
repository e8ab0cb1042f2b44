"""The commands of a cluster's life."""

import signal
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actors.errors import InputError
from cluster.paths import DEPLOY
from cluster.run_folder import RunFolder
from troupe.cli.common import find_users_modules, reporting_errors, say
from troupe.cli.options import DownWhenDone, DryRun, ExperimentWords, OrResume
from troupe.outlets import harmless_output

if TYPE_CHECKING:
    from troupe.remote.clusters import Cluster
    from troupe.remote.submission import Submission

ClusterFile = Annotated[Path, typer.Argument(metavar="CLUSTER.yaml", help="A Ray cluster file.")]
Force = Annotated[
    bool, typer.Option("--force", help="Even if runs are, or may be, not yet pulled.")
]


class Template(StrEnum):
    aws = "aws"
    gcp = "gcp"
    machines = "machines"


def _open(file: Path) -> Cluster:
    from troupe.remote.clusters import Cluster

    return Cluster(file)


def _show(plan: Iterable[str]) -> None:
    print(*plan, sep="\n")


def _exit_on_signals() -> None:
    """As on Ctrl-C, so that no machine is left without a word. nohup still holds."""
    for each in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, lambda signum, _: sys.exit(128 + signum))


def template(where: Annotated[Template, typer.Argument(metavar="aws|gcp|machines")]) -> None:
    """Print a cluster file to begin from."""
    print((DEPLOY / f"ray/{where.value}.yaml").read_text("utf-8"), end="")


@harmless_output()
@reporting_errors()
def up(file: ClusterFile, force: Force = False, dry_run: DryRun = False) -> None:
    """Start a cluster, or bring it up to date, with Prometheus and Grafana on its head."""
    cluster = _open(file)
    if dry_run:
        return _show(cluster.plan())
    _exit_on_signals()
    cluster.up(force)
    say(f"{cluster.name} is up. Send it work by troupe submit, and end it by troupe down.")


@reporting_errors()
def submit(
    file: ClusterFile,
    words: ExperimentWords = None,
    or_resume: OrResume = False,
    down_when_done: DownWhenDone = False,
    dry_run: DryRun = False,
) -> None:
    """Train an experiment on a cluster, and print the run's name."""
    cluster = _open(file)
    find_users_modules()
    from troupe.experiments import parse_words
    from troupe.remote.submission import Submission

    _send(Submission.new(*parse_words(words or []), or_resume), cluster, down_when_done, dry_run)


@reporting_errors()
def resume(run: str, words: list[str], file: Path, down_when_done: bool, dry_run: bool) -> None:
    cluster = _open(file)
    find_users_modules()
    from troupe.experiments import parse_overrides
    from troupe.remote.submission import Submission

    _send(
        Submission.resuming(cluster, run, parse_overrides(words)), cluster, down_when_done, dry_run
    )


def _send(submission: Submission, cluster: Cluster, down_when_done: bool, dry_run: bool) -> None:
    from troupe.remote.capacity import require_room_for_learners

    require_room_for_learners(submission.experiment, cluster.config)
    if dry_run:
        ending = ["End the cluster once all its runs are mirrored or pulled."] * down_when_done
        return _show([*submission.plan(), *ending])
    home = submission.upload or RunFolder(Path("runs", submission.name))
    pulls = down_when_done and not submission.is_mirrored
    is_twin = submission.upload or (submission.may_exist and home.copied.exists())
    if pulls and home.path.exists() and not is_twin:
        raise InputError(f"{home.path} is in the way of the pull at the end. Change out.")
    job_id, status = submission.send(cluster, down_when_done)
    if status == 2:
        raise typer.Exit(status)
    print(submission.name, flush=True)
    if pulls:
        say(
            "Waiting to pull the run, since it has no checkpoint.mirror. If this command is cut "
            "off, the run goes on, and the cluster ends after a later troupe pull."
        )
        status = cluster.head.ask("wait", job_id=job_id)
        cluster.pull(cluster.find(submission.name), home)
        say(f"The run is in {home.path}, and the cluster ends once all of its runs are safe.")
    elif status is None:
        say("The run goes on without this command. See troupe status, logs and pull.")
    raise typer.Exit(status or 0)


@reporting_errors()
def pull(
    file: ClusterFile,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="All, if none.")
    ] = None,
    to: Annotated[Path, typer.Option(help="The folder that gets the runs.")] = Path("runs"),
    dry_run: DryRun = False,
) -> None:
    """Fetch runs from a cluster, live ones too, and print their folders."""
    cluster = _open(file)
    for run in [cluster.find(name) for name in names or []] or cluster.runs():
        folder = RunFolder(to / run["name"])
        if not dry_run:
            cluster.pull(run, folder)
        print(f"Copy {run['name']} to {folder.path}." if dry_run else folder.path)


@harmless_output()
@reporting_errors()
def down(file: ClusterFile, force: Force = False, dry_run: DryRun = False) -> None:
    """End a cluster. It refuses while a run is live or not yet pulled.

    It exits with 0 only when the cloud lists none of its machines any more.
    """
    cluster = _open(file)
    if dry_run:
        return _show(
            [f"Check that the runs on {cluster.name} are pulled."] * (not force)
            + ["Stop Ray on every node, and terminate those in a cloud, stopped ones too."]
        )
    _exit_on_signals()
    cluster.down(force)
    say(f"{cluster.name} is down.")


COMMANDS = template, up, submit, pull, down
