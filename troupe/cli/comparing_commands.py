"""The commands that compare runs."""

from pathlib import Path
from typing import Annotated

import typer

from troupe.cli.common import running
from troupe.cli.options import ExperimentWords
from troupe.outlets import harmless_output


def plot(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or sweeps of them.")],
    file: Annotated[Path, typer.Option("-o", "--output", help="A .png, .svg or .pdf file.")],
    x: Annotated[str, typer.Option(help="steps or seconds.")] = "steps",
    y: Annotated[str, typer.Option(help="Any key of metrics.jsonl.")] = "return_mean",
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
) -> None:
    """Train every combination of values with several seeds, and compare them."""
    with running():
        from troupe import experiments, sweeps

        values = experiments.parse_overrides(grid or [])
        result = sweeps.sweep(*experiments.parse_words(words or []), grid=values, seeds=seeds)
    print(f"{result.table()}\n\n{result.path}")
    raise typer.Exit(1 if result.failures else 0)


COMMANDS = plot, sweep
