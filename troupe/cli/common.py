"""What the commands share. It must load quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from actors.errors import InputError, RunError

ExperimentWords = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[EXPERIMENT] [KEY=VALUE]...",
        help="A YAML file or a recipe, then overrides such as stop.steps=1e5.",
    ),
]
ClusterOption = Annotated[
    Path | None, typer.Option("--cluster", metavar="FILE", help="The cluster that the run is on.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print what would be done.")]
OrResume = Annotated[
    bool, typer.Option("--or-resume", help="If out or its mirror holds the run, go on with it.")
]
DownWhenDone = Annotated[
    bool,
    typer.Option("--down-when-done", help="End the cluster once all runs are mirrored or pulled."),
]


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn failures into messages and exit statuses."""
    try:
        yield
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def find_users_modules() -> None:
    # Collecting among the million objects that torch loads would add a fifth to start-up and exit.
    gc.disable()
    import troupe.api  # noqa: F401

    gc.freeze()
    gc.enable()

    # Last and only now, so that the user's modules are found but hide none of ours.
    sys.path.append(str(Path.cwd()))


def say(text: str) -> None:
    print(text, file=sys.stderr)
