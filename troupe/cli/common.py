"""What the commands share. It must load quickly."""

import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import typer

from actors.errors import InputError, RunError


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


@contextmanager
def running(may_start_ray: bool = False) -> Iterator[None]:
    """Load troupe, keep stdout for results, and turn failures into messages and exit statuses."""
    find_users_modules()
    from cluster.ray_backend.fork_server import forked_early
    from cluster.signals import Interrupted

    server = forked_early() if may_start_ray else nullcontext()
    try:
        with server, reporting_errors(), redirect_stdout(sys.stderr):
            yield
    except Interrupted as stop:
        say(f"Stopped and saved. To go on: {shlex.join(['troupe', 'resume', str(stop.path)])}")
        raise typer.Exit(128 + stop.signum) from None
