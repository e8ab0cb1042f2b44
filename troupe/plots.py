"""Learning curves."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from actors.errors import InputError
from actors.files import replacing
from cluster.run_folder import RunFolder, steps_of
from troupe import yaml_reader

_AXES = {"steps": ("env_steps", "Env steps"), "seconds": ("seconds", "Seconds")}
_POINTS = 500
_EVALUATION, _TRAINING = "Evaluation return", "Training return (return_mean)"
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("seed", "out", "stop", "checkpoint", "metrics")
_RATING = "league_rating"
# The curves of each experiment, by what they show and by its settings
type _Groups = dict[tuple[str, tuple[tuple[str, str], ...]], list[NDArray]]
AnyPath = str | os.PathLike[str]


class Band(NamedTuple):
    x: NDArray
    low: NDArray
    median: NDArray
    high: NDArray


def band(curves: list[NDArray]) -> Band:
    """Across curves [2, N]. One that has ended keeps its last value, so that none drops out."""
    x = np.linspace(
        max(each[0, 0] for each in curves), max(each[0, -1] for each in curves), _POINTS
    )
    values = np.array([np.interp(x, *each) for each in curves])
    return Band(x, values.min(axis=0), np.median(values, axis=0), values.max(axis=0))


def _folders(paths: Iterable[AnyPath]) -> Iterator[RunFolder]:
    for folder in map(RunFolder, paths):
        within = [RunFolder(each.parent) for each in sorted(folder.path.glob("*/metrics.jsonl"))]
        if not (folder.metrics.exists() or within):
            raise InputError(f"{folder.path} holds no run. Give the folder that troupe printed.")
        yield from [folder] if folder.metrics.exists() else within


def _curve(path: Path, x: str, y: str) -> NDArray | None:
    points = {}  # Of several values at one place, the last counts.
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):  # Half written, or without a value yet
                metrics = json.loads(line)
                points[float(steps_of(metrics) if x == "env_steps" else metrics[x])] = float(
                    metrics[y]
                )
    return np.transpose(sorted(points.items())) if points else None


def _best_curve(folder: RunFolder, x: str, y: str | None) -> tuple[str, NDArray | None]:
    """The curve that is asked for, or else the best that the run has, and what it shows."""
    if y is None and (curve := _curve(folder.evaluations, x, "mean")) is not None:
        return _EVALUATION, curve
    key = y or "return_mean"
    return _TRAINING if key == "return_mean" else key, _curve(folder.metrics, x, key)


def _flat(tree: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif prefix.partition(".")[0] not in _INCIDENTAL and prefix + key not in _INCIDENTAL:
            yield prefix + key, str(value)


def _labels(settings: list[dict[str, str]]) -> list[str]:
    """The algorithm, and as few more settings as tell the experiments apart."""
    keys = ["algorithm.name"]
    for key in dict.fromkeys(key for each in settings for key in each):
        told_apart = [{tuple(map(each.get, k)) for each in settings} for k in (keys, [*keys, key])]
        keys += [key] if len(told_apart[1]) > len(told_apart[0]) else []
    return [
        ", ".join([each[keys[0]], *(f"{key}={each[key]}" for key in keys[1:] if key in each)])
        for each in settings
    ]


def plot(
    runs: AnyPath | Iterable[AnyPath], file: AnyPath, *, x: str = "steps", y: str | None = None
) -> Figure:
    """Draw each experiment: the median of its seeds, in a band from lowest to highest.

    `y` is a key of metrics.jsonl. By default a run shows its evaluations, or else `return_mean`;
    and below that its rating, if it has a league.
    """
    if x not in _AXES:
        raise InputError(f"The x axis is {x!r}, but should be steps or seconds.")
    folders = list(_folders([runs] if isinstance(runs, str | os.PathLike) else runs))
    panels = [_groups(folders, x, key) for key in ([y] if y else [None, _RATING])]
    if not (panels := list(filter(None, panels))):
        raise InputError(
            f"No run has a value for {y or 'the return'} yet. Choose a key of its metrics.jsonl."
        )
    figure = Figure(figsize=(7, 1 + 3 * len(panels)), dpi=130, layout="constrained")
    for number, groups in enumerate(panels, 1):
        _draw(figure.add_subplot(len(panels), 1, number), groups, x)
    with replacing(Path(file).expanduser(), (".png", ".svg", ".pdf")) as partial:
        figure.savefig(partial)
    return figure


def _groups(folders: list[RunFolder], x: str, y: str | None) -> _Groups:
    groups: _Groups = {}
    for folder in folders:
        if y == _RATING and not folder.league.exists():
            continue
        shown, curve = _best_curve(folder, _AXES[x][0], y)
        if curve is not None:
            flat = tuple(_flat(yaml_reader.read_config(folder.config)))
            groups.setdefault((shown, flat), []).append(curve)
    return groups


def _draw(axes: Axes, groups: _Groups, x: str) -> None:
    settings, kinds = [dict(flat) for _, flat in groups], {shown for shown, _ in groups}
    is_mixed = len(kinds) > 1
    ylabel = f"{_EVALUATION}\nDashed: {_TRAINING.lower()}" if is_mixed else kinds.pop()
    lines = []
    for (shown, _), curves in groups.items():
        spread, style = band(curves), "o--" if is_mixed and shown == _TRAINING else "o-"
        lines += axes.plot(spread.x, spread.median, style, markevery=[-1], markersize=4)
        axes.fill_between(
            spread.x, spread.low, spread.high, color=lines[-1].get_color(), alpha=0.2, lw=0
        )
    labels = [
        f"{label} ({len(curves)} runs)" if len(curves) > 1 else label
        for label, curves in zip(_labels(settings), groups.values(), strict=True)
    ]
    title = ", ".join(dict.fromkeys(each["env.id"] for each in settings))
    axes.set(xlabel=_AXES[x][1], ylabel=ylabel, title=title, xlim=0)
    for text in (axes.title, axes.yaxis.label, *axes.legend(lines, labels).get_texts()):
        text.set_parse_math(False)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if x == "steps" else "{x:,g}")
    axes.grid(alpha=0.3)
