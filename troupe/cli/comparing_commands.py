"""The commands that compare runs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from troupe.cli.common import running, say
from troupe.cli.options import ExperimentWords
from troupe.outlets import harmless_output


def plot(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or sweeps of them.")],
    file: Annotated[Path, typer.Option("-o", "--output", help="A .png, .svg or .pdf file.")],
    x: Annotated[str, typer.Option(help="steps or seconds.")] = "steps",
    y: Annotated[
        str | None, typer.Option(help="Any key of metrics.jsonl. By default, the evaluations.")
    ] = None,
) -> None:
    """Draw learning curves. Runs that differ only in their seeds share a line and a band."""
    with running():
        from troupe import plots

        plots.plot(paths, file, x=x, y=y)
    print(file)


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
    parallel: Annotated[
        int | None, typer.Option(help="How many runs train at once. By default, as many as fit.")
    ] = None,
) -> None:
    """Train every combination of values with several seeds, and compare them.

    The same command with the same out resumes the sweep.
    """
    with running():
        from cluster.signals import Interrupted
        from troupe import experiments, sweeps

        values = experiments.parse_overrides(grid or [])
        experiment = experiments.parse_words(words or [])
        try:
            result = sweeps.sweep(*experiment, grid=values, seeds=seeds, parallel=parallel)
        except Interrupted as stop:
            out = shlex.quote(f"out={stop.path}")
            say(f"Stopped and saved. To go on, repeat the command with {out}")
            raise typer.Exit(128 + stop.signum) from None
    print(f"{result.table()}\n\n{result.path}")
    raise typer.Exit(1 if result.failures else 0)


COMMANDS = plot, sweep
