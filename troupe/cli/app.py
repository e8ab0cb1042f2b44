"""The `troupe` command. Heavy imports wait inside the commands, so that help comes at once."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from troupe import recipes as recipe_files
from troupe.cli import cluster_commands, live_commands
from troupe.cli.common import find_users_modules, reporting_errors, say
from troupe.cli.options import ClusterOption, DownWhenDone, DryRun, ExperimentWords, OrResume
from troupe.cli.replay_command import replay_server
from troupe.outlets import harmless_output

if TYPE_CHECKING:
    from cluster.run.training import Run

_STARTED = time.monotonic()

app = typer.Typer(
    help="Distributed actor-learner deep reinforcement learning. Try: troupe train cartpole",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
BestOption = Annotated[bool, typer.Option("--best", help="Take the best policy, not the newest.")]


@contextmanager
def _command() -> Iterator[None]:
    """Load troupe, keep stdout for results, and turn failures into messages and exit statuses."""
    find_users_modules()
    from cluster.signals import Interrupted

    try:
        with reporting_errors(), redirect_stdout(sys.stderr):
            yield
    except Interrupted as stop:
        say(f"Stopped and saved. To go on: {shlex.join(['troupe', 'resume', str(stop.path)])}")
        raise typer.Exit(128 + stop.signum) from None


def _report(run: Run) -> None:
    metrics = run.metrics
    score = "no episode yet" if metrics["return_mean"] is None else f"{metrics['return_mean']:.2f}"
    spent = f"{metrics['env_steps']:,} steps and {metrics['seconds']:.0f} s"
    say(f"Ended by {run.stopped_by} after {spent}. Score: {score}.")
    print(run.path)


@app.command()
@harmless_output()
def train(words: ExperimentWords = None, or_resume: OrResume = False) -> None:
    """Train an experiment, and print its run folder."""
    with _command():
        from troupe import api, experiments

        run = api.train(
            *experiments.parse_words(words or []), started=_STARTED, or_resume=or_resume
        )
    _report(run)


@app.command()
@harmless_output()
def resume(
    path: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a mirror's URL.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as a higher stop.steps."),
    ] = None,
    cluster: ClusterOption = None,
    down_when_done: DownWhenDone = False,
    dry_run: DryRun = False,
) -> None:
    """Go on from a run's newest whole checkpoint."""
    if cluster:
        return cluster_commands.resume(path, words or [], cluster, down_when_done, dry_run)
    if down_when_done or dry_run:
        raise typer.BadParameter("--down-when-done and --dry-run go with --cluster.")
    with _command():
        from troupe import api, experiments

        run = api.resume(path, experiments.parse_overrides(words or []), started=_STARTED)
    _report(run)


@app.command(name="eval")
def evaluate(
    path: RunArgument,
    episodes: Annotated[int, typer.Option(help="How many episodes to play.")] = 20,
    seed: Annotated[int, typer.Option(help="The same seed plays the same episodes.")] = 0,
    max_length: Annotated[int | None, typer.Option(help="Cut episodes at this many steps.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score, as JSON.")] = False,
    best: BestOption = False,
    video: Annotated[Path | None, typer.Option(help="Film one episode: .mp4 or .gif.")] = None,
) -> None:
    """Score a run's policy on fresh episodes."""
    with _command():
        from troupe import api

        result = api.evaluate(path, episodes, seed, max_length, best=best, video=video)
    if result.capped:
        cap = f"the cap of {result.max_length:,} steps"
        say(f"{result.capped} of {episodes} episodes hit {cap}. --max-length changes it.")
    print(json.dumps(asdict(result)) if as_json else result.summary())


@app.command()
def export(
    path: RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx")],
    best: BestOption = False,
) -> None:
    """Write a run's policy as one ONNX file: raw observations in, actions out."""
    with _command():
        from troupe import api

        api.export(path, file, best=best)
    print(file)


@app.command()
def plot(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or sweeps of them.")],
    file: Annotated[Path, typer.Option("-o", "--output", help="A .png, .svg or .pdf file.")],
    x: Annotated[str, typer.Option(help="steps or seconds.")] = "steps",
    y: Annotated[str, typer.Option(help="Any key of metrics.jsonl.")] = "return_mean",
) -> None:
    """Draw learning curves. Runs that differ only in their seeds share a line and a band."""
    with _command():
        from troupe import plots

        plots.plot(paths, file, x=x, y=y)
    print(file)


@app.command()
@harmless_output()
def sweep(
    words: ExperimentWords = None,
    seeds: Annotated[
        int, typer.Option(help="Runs per setting, from the experiment's seed up.")
    ] = 3,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=[A,B]", help="Values to try. Repeat it for more keys."),
    ] = None,
) -> None:
    """Train every combination of values with several seeds, and compare them."""
    with _command():
        from troupe import experiments, sweeps

        values = experiments.parse_overrides(grid or [])
        result = sweeps.sweep(*experiments.parse_words(words or []), grid=values, seeds=seeds)
    print(f"{result.table()}\n\n{result.path}")
    raise typer.Exit(1 if result.failures else 0)


@app.command()
def doctor(words: ExperimentWords = None) -> None:
    """Check this machine, and an experiment and its env, and say what to fix."""
    with _command():
        from troupe import doctor, experiments

        findings = list(doctor.check(*experiments.parse_words(words or [])))
    print("\n".join(map(str, findings)))
    raise typer.Exit(2 if any(finding.level == "fix" for finding in findings) else 0)


for command in (*live_commands.COMMANDS, *cluster_commands.COMMANDS):
    app.command()(command)
app.command(name="replay-server")(replay_server)


@app.command()
def recipes() -> None:
    """List the built-in experiments."""
    found = recipe_files.recipes()
    for name, path in found.items():
        print(f"{name:<{max(map(len, found)) + 2}}{recipe_files.summary(path)}")


def main() -> None:
    # Else a run's file would take the number of a closed stream, and get what is written to it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    app(prog_name="troupe")
