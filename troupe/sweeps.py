"""Training a grid of settings with several seeds each, one run after the other."""

import itertools
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from actors.envs.lookup import Factory
from actors.errors import InputError, RunError
from cluster import credentials
from cluster.run.mirror import url_of
from cluster.run.resolution import resolve
from cluster.run.training import Run
from cluster.run_folder import RunFolder
from troupe import api, experiments

MAX_RUNS = 10_000
log = logging.getLogger("troupe")


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    runs: list[Run]  # One for each seed that did not fail
    failures: int


@dataclass(frozen=True)
class Sweep:
    path: Path
    points: list[Point]

    @property
    def failures(self) -> int:
        return sum(point.failures for point in self.points)

    def table(self) -> str:
        """A row for each point, with medians over its seeds."""
        head = ["runs", "failed", "score", "lowest", "highest", "steps", "seconds"]
        rows = [[*self.points[0].values, *head], *map(_row, self.points)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths, strict=False)) for row in rows)


def _show(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return credentials.lift_passwords({"text": text})[0]["text"]


def _row(point: Point) -> list[str]:
    def cell(key: str, summarize: Any, form: str) -> str:
        values = [run.metrics[key] for run in point.runs if run.metrics[key] is not None]
        return format(summarize(values), form) if values else "-"

    return [
        *map(_show, [*point.values.values(), len(point.runs), point.failures]),
        *(cell("return_mean", summarize, ",.2f") for summarize in (median, min, max)),
        *(cell(key, median, ",.0f") for key in ("env_steps", "seconds")),
    ]


def sweep(
    experiment: experiments.Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    env: Factory | None = None,
) -> Sweep:
    """Try every combination in `grid`, such as {"algorithm.lr": [1e-3, 1e-4]}.

    All are checked before the first one trains. `out` names the folder that holds the runs.
    """
    grid = grid or {}
    for key, options in grid.items():
        if key in ("out", "seed") or not isinstance(options, list | tuple | range) or not options:
            raise InputError(
                f"{key}: a grid takes a list of values, as in algorithm.lr=[1e-3,1e-4], for any "
                "key but out and seed."
            )
    if not 1 <= seeds * math.prod(map(len, grid.values())) <= MAX_RUNS:
        raise InputError(f"A sweep has 1 to {MAX_RUNS:,} runs. Change the seeds or the grid.")
    given, name = experiments.load(experiment)
    tree, env = experiments.with_factory(experiments.override(given, overrides or {}), env)
    combinations = [
        dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())
    ]
    stored, checked = given if experiments.is_stored_config(given) else None, []
    for values in combinations:
        with api.session(experiments.override(tree, values)) as (point, _):
            checked.append(resolve(point, env, stored=stored).experiment)
    first, mirror = checked[0], (tree.get("checkpoint") or {}).get("mirror")
    path = (RunFolder(first.out) if first.out else RunFolder.named(f"{name or 'my'}-sweep")).path
    if any(path.glob("*/config.yaml")):
        raise InputError(f"out: {path} already holds runs. Choose another folder.")
    RunFolder(path).require_unused()

    points = []
    for number, values in enumerate(combinations, 1):
        label = "".join(f"-{key.split('.')[-1]}={_show(value)}" for key, value in values.items())
        stem, runs = f"{number:02d}" + re.sub(r"[^\w.=-]+", "_", label)[:50], []
        for seed in range(first.seed, first.seed + seeds):
            folder = path / f"{stem}-seed={seed}"
            own = {"seed": seed, "out": folder}
            if mirror:  # Other sweeps have runs of the same names.
                own["checkpoint.mirror"] = url_of(mirror, RunFolder(path))
            try:
                runs.append(api.train(tree, values | own, env=env))
            except (InputError, RunError) as error:
                log.warning("%s failed, and the sweep goes on: %s", folder.name, error)
        points.append(Point(values, runs, seeds - len(runs)))
    return Sweep(path, points)
