"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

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
RunArgument = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run folder, or a checkpoint file.")
]
BestOption = Annotated[bool, typer.Option("--best", help="Take the best policy, not the newest.")]
