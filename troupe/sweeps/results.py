"""What has become of a sweep's runs, as a table and as rows."""

import csv
import io
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from actors import plugins
from cluster import credentials
from cluster.config.schema import Experiment
from cluster.run.result import Run
from cluster.run_folder import steps_of, write_whole
from learner.protocol import Algorithm
from troupe.sweeps.trial import Outcome, Trial

_METRICS = "return_mean", "env_steps", "updates", "seconds"


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    runs: list[Run]  # One for each seed that did not fail
    failures: int


@dataclass(frozen=True)
class Sweep:
    path: Path
    points: list[Point]
    rows: list[dict[str, Any]] = field(default_factory=list, repr=False)  # As in runs.csv

    @property
    def failures(self) -> int:
        return sum(point.failures for point in self.points)

    def table(self) -> str:
        """A row for each point, with medians over its seeds."""
        summaries = list(map(_summary, self.points))
        rows = [list(summaries[0]), *([*map(_cell, each.items())] for each in summaries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths, strict=False)) for row in rows)


def text_of(value: Any) -> str:
    """A value of the grid, with no password in it, and the same in every process."""

    def named(thing: Any) -> str:
        if isinstance(thing, Algorithm):
            return plugins.name_of(thing)
        return getattr(thing, "__name__", None) or str(thing)

    value = named(value) if callable(value) or isinstance(value, Algorithm) else value
    text = value if isinstance(value, str) else json.dumps(value, default=named)
    return credentials.lift_passwords({"text": text})[0]["text"]


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
    return {k: v if isinstance(v, int | float) else text_of(v) for k, v in plain.items()}


def _summary(point: Point) -> dict[str, Any]:
    scores = [score for run in point.runs if (score := run.score) is not None]
    steps = [steps_of(run.metrics) for run in point.runs]
    seconds = [run.metrics["seconds"] for run in point.runs]
    columns: dict[str, Any] = {
        "score": (median, scores),
        "lowest": (min, scores),
        "highest": (max, scores),
        "steps": (median, steps),
        "seconds": (median, seconds),
    }
    counts = {"runs": len(point.runs), "failed": point.failures}
    numbers = {key: reduce(values) if values else None for key, (reduce, values) in columns.items()}
    return _flat(point.values) | counts | numbers


def _cell(item: tuple[str, Any]) -> str:
    match item:
        case _, None:
            return "-"
        case "score" | "lowest" | "highest", score:
            return f"{score:,.2f}"
        case "steps" | "seconds", amount:
            return f"{amount:,.0f}"
    return text_of(item[1])


def _row(values: dict[str, Any], trial: Trial, outcome: Outcome | None) -> dict[str, Any]:
    run = outcome if isinstance(outcome, Run) else None
    is_finished = run and run.stopped_by != "troupe stop"
    error = outcome.strip().rpartition("\n")[2] if isinstance(outcome, str) else None
    return {
        "run": trial.name,
        **_flat(values),
        "seed": trial.seed,
        "state": "finished" if is_finished else "unfinished" if error is None else "failed",
        "score": run and run.score,
        **{key: run and run.metrics.get(key) for key in _METRICS},
        "stopped_by": run and run.stopped_by,
        "error": error,
    }


class Results:
    """Collects the outcomes, and keeps the files in the sweep's folder up to date."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._points: list[tuple[dict[str, Any], list[str]]] = []  # With the names of their runs
        self._values: dict[str, dict[str, Any]] = {}
        self._outcomes: dict[str, Outcome | None] = {}
        self._rows: dict[str, dict[str, Any]] = {}

    def add(
        self, values: dict[str, Any], first: Trial, seeds: int, experiment: Experiment
    ) -> list[Trial]:
        """Take in a point, with all its finished runs. Return those that are still to train."""
        wanted = range(first.seed, first.seed + seeds)
        found = (path.name.rpartition("=")[2] for path in self._home.glob(f"{first.point}-seed=*"))
        names, waiting = [], []
        for seed in sorted({*wanted, *map(int, filter(str.isdecimal, found))}):
            trial = replace(first, seed=seed, port=experiment.metrics.port)
            if (run := trial.finished(experiment.stop)) or seed in wanted:
                self._values[trial.name] = values
                self.record(trial, run)
                names.append(trial.name)
                waiting += [] if run else [trial]
        self._points.append((values, names))
        return waiting

    def record(self, trial: Trial, outcome: Outcome | None) -> None:
        self._outcomes[trial.name] = outcome
        self._rows[trial.name] = _row(self._values[trial.name], trial, outcome)

    def tally(self) -> str:
        ended = sum(outcome is not None for outcome in self._outcomes.values())
        return f"[{ended}/{len(self._outcomes)}]"

    def sweep(self) -> Sweep:
        points = []
        for values, names in self._points:
            outcomes = [self._outcomes[name] for name in names]
            runs = [each for each in outcomes if isinstance(each, Run)]
            points.append(Point(values, runs, sum(isinstance(each, str) for each in outcomes)))
        return Sweep(self._home, points, list(self._rows.values()))

    def save(self) -> None:
        sweep = self.sweep()
        for name, rows in (("runs", sweep.rows), ("table", list(map(_summary, sweep.points)))):
            writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            write_whole(self._home / f"{name}.csv", text.getvalue())
