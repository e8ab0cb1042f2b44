"""From a grid and seeds to runs: checking them all, and training those that have not finished."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from actors.envs.lookup import Factory
from actors.errors import InputError
from cluster.config.schema import Resolved
from cluster.config.validation import Tree
from cluster.ray_backend.start import joined_ray
from cluster.run.mirror import url_of
from cluster.run.resolution import resolve
from cluster.run_folder import RunFolder
from cluster.signals import Interrupted
from troupe import api, experiments
from troupe.outlets import harmless_output
from troupe.sweeps import manifest, sizing
from troupe.sweeps.results import Results, Sweep, text_of
from troupe.sweeps.scheduler import train_all
from troupe.sweeps.trial import Trial

MAX_RUNS = 10_000


def sweep(
    experiment: experiments.Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    env: Factory | None = None,
    parallel: int | None = None,
) -> Sweep:
    """Try every combination in `grid`, such as {"algorithm.lr": [1e-3, 1e-4]}.

    All are checked before the first one trains. `out` names the folder that holds the runs; a
    sweep that it holds already goes on. `parallel` runs train at once, by default as many as fit.
    """
    combinations = _combinations(grid or {}, seeds)
    if parallel is not None and (type(parallel) is not int or parallel < 1):
        raise InputError(f"parallel is {parallel!r}, but should be a number of runs, 1 or more.")
    given, name = experiments.load(experiment)
    tree, env = experiments.with_factory(experiments.override(given, overrides or {}), env)
    stored = given if experiments.is_stored_config(given) else None
    points = [experiments.with_factory(experiments.override(tree, v), env) for v in combinations]
    checked, needs = zip(*(_check(*point, stored) for point in points), strict=True)
    first = checked[0].experiment
    if parallel and parallel > 1 and any(need.has_indices for need in needs):
        raise InputError(
            "Runs side by side would pass their envs the same env.index_kwarg numbers. Leave "
            "parallel unset, and they train one at a time."
        )

    with harmless_output():
        home = RunFolder(first.out) if first.out else RunFolder.named(f"{name or 'my'}-sweep")
        home.require_unused()
        with home.lock():
            names = [_name(number, values) for number, values in enumerate(combinations, 1)]
            sizes = sizing.share_out(needs, len(points) * seeds)
            sizes = manifest.reconcile(home.path, names, checked, sizes)
            results, waiting = Results(home.path), []
            for index, (settings, factory) in enumerate(points):
                settings = experiments.override(settings, sizes[index])
                if mirror := (settings.get("checkpoint") or {}).get("mirror"):
                    # Other sweeps have runs of the same names.
                    settings = settings | {
                        "checkpoint": settings["checkpoint"] | {"mirror": url_of(mirror, home)}
                    }
                point = Trial(home.path, names[index], first.seed, settings, factory)
                waiting += results.add(combinations[index], point, seeds, checked[index].experiment)
            results.save()
            try:
                train_all(waiting, sizing.at_once(needs, sizes, parallel), results)
            except Interrupted as stop:
                raise Interrupted(stop.signum, home.path) from None
            return results.sweep()


def _combinations(grid: Mapping[str, Sequence[Any]], seeds: int) -> list[dict[str, Any]]:
    for key, options in grid.items():
        if key in ("out", "seed") or not isinstance(options, list | tuple | range) or not options:
            raise InputError(
                f"{key}: a grid takes a list of values, as in algorithm.lr=[1e-3,1e-4], for any "
                "key but out and seed."
            )
    if not 1 <= seeds * math.prod(map(len, grid.values())) <= MAX_RUNS:
        raise InputError(f"A sweep has 1 to {MAX_RUNS:,} runs. Change the seeds or the grid.")
    return [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]


def _check(tree: Tree, env: Factory | None, stored: Tree | None) -> tuple[Resolved, sizing.Needs]:
    with api.session(tree) as (tree, given), ExitStack() as stack:
        given.stop.require_limit()
        if given.cluster.is_joined:
            stack.enter_context(joined_ray(given.cluster.address))
        resolved = resolve(tree, env, stored=stored)
        return resolved, sizing.Needs.of(resolved)


def _name(number: int, values: dict[str, Any]) -> str:
    label = "".join(f"-{key.split('.')[-1]}={text_of(value)}" for key, value in values.items())
    return f"{number:02d}" + re.sub(r"[^\w.=-]+", "_", label)[:50]
