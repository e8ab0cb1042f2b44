"""Training from Python. The command line is a thin layer over it."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from actors.envs.lookup import Factory
from actors.errors import InputError
from actors.seeds import own_globals
from cluster import credentials
from cluster.config.schema import Experiment, Resolved
from cluster.config.validation import Tree, validate
from cluster.environment import environment
from cluster.metrics.experiment_trackers import require_trackers
from cluster.ray_backend.start import joined_ray
from cluster.run import mirror
from cluster.run.callbacks import Callback, find_callbacks
from cluster.run.resolution import resolve
from cluster.run.result import Run
from cluster.run.training import run_training
from cluster.run_folder import RunFolder, steps_of
from troupe import experiments
from troupe.outlets import harmless_output
from troupe.progress import Progress
from troupe.resuming import require_same_policy, settings_to_resume

RunPath = str | os.PathLike[str]


def train(
    experiment: experiments.Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: Factory | None = None,
    started: float | None = None,
    or_resume: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Train a recipe, a YAML file or a dict, changed by `overrides` such as {"actors.count": 4}.

    `env` is a function that builds one env, in place of `env.id`. With `or_resume`, a run that
    `out` or its mirror already holds goes on. The run's seconds count from `started`, a
    `time.monotonic()` that defaults to now. Each of the `callbacks` is given an event after every
    update, evaluation and checkpoint, and at the end.
    """
    started = started or time.monotonic()
    given, name = experiments.load(experiment)
    tree, env = experiments.with_factory(experiments.override(given, overrides or {}), env)
    with session(tree) as (tree, settings):
        if or_resume and (begun := _begun_run(settings)):
            del tree["out"]
            return resume(begun, tree, env=env, started=started, callbacks=callbacks)
        stored = given if experiments.is_stored_config(given) else None
        functions = find_callbacks(settings, callbacks)
        with _resolving(tree, settings, env, stored) as (resolved, progress):
            if resolved.learning_wrapper and not stored:
                raise InputError(
                    f"The env is wrapped in {resolved.learning_wrapper}, whose running statistics "
                    "are not saved, so the saved policy would not get the score that is reported. "
                    "Remove it: troupe normalises observations and rewards itself."
                )
            weights = resolved.experiment.algorithm.initial_weights(resolved.setup.spec)
            if settings.out is None:
                folder = RunFolder.named(name or f"{settings.env.id}-{settings.algorithm.name}")
            else:
                folder = RunFolder(settings.out)
            # A run that was killed before its first checkpoint has nothing to lose.
            is_blank = or_resume and not any(map(steps_of, folder.recent_metrics()))
            folder.require_unused(is_blank)
            with folder.lock():
                folder.require_unused(is_blank)  # Another command may have finished meanwhile.
                return run_training(
                    resolved, folder, None, weights, started, progress.show, functions
                )


def resume(
    run: RunPath,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: Factory | None = None,
    started: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Go on from the newest whole checkpoint of a run folder, or of a run's mirror.

    Limits count from the start of the run.
    """
    started, overrides = started or time.monotonic(), dict(overrides or {})
    if mirror.is_url(run):
        run = mirror.fetch(str(run), overrides.pop("out", None)).path
    if "out" in overrides:
        raise InputError("out cannot change on resume. Copy the folder, and resume the copy.")
    folder = RunFolder(run)
    folder.require_checkpoint()
    with folder.lock():
        checkpoint = folder.load_checkpoint()
        saved = checkpoint.run["config"]
        tree = settings_to_resume(folder, checkpoint, overrides)
        require_same_policy(saved, tree)
        with (
            session(tree) as (tree, given),
            _resolving(tree, given, env, saved) as (resolved, progress),
        ):
            if not resolved.setup.spec.fits(checkpoint.spec):
                raise InputError(
                    "The env's spaces or the network are no longer those that the run was "
                    "trained with. Undo the change, or start a new run."
                )
            functions = find_callbacks(given, callbacks)
            return run_training(resolved, folder, checkpoint, {}, started, progress.show, functions)


def _begun_run(given: Experiment) -> Path | None:
    if given.out is None:
        raise InputError("--or-resume needs to know where the run is. Set out.")
    folder = RunFolder(given.out)
    if folder.has_checkpoint():
        return folder.path
    url = given.checkpoint.mirror and mirror.url_of(given.checkpoint.mirror, folder)
    return mirror.fetch(url, given.out).path if url and mirror.holds_run(url) else None


@contextmanager
def session(tree: Tree) -> Iterator[tuple[Tree, Experiment]]:
    """The experiment, free of passwords, and checked. Within the block its variables are set.

    The caller's random generators are left as they were, and no failure of output matters.
    """
    tree, lifted = credentials.lift_passwords(tree)
    with harmless_output(), credentials.guarding(tree, lifted):
        settings = validate(tree)
        with environment(settings.cluster.runtime_env.variables()), own_globals(settings.seed):
            yield tree, settings


@contextmanager
def _resolving(
    tree: Tree, given: Experiment, factory: Factory | None, stored: Tree | None
) -> Iterator[tuple[Resolved, Progress]]:
    """Within the block, the experiment's cluster is joined, and messages are shown."""
    given.stop.require_limit()
    require_trackers(given.metrics.trackers)
    with ExitStack() as stack:
        if given.cluster.is_joined:
            stack.enter_context(joined_ray(given.cluster.address))
        keep = stack if given.cluster.address == "serial" else None
        resolved = resolve(tree, factory, stored=stored, keep=keep)
        yield resolved, stack.enter_context(Progress(given.stop, resolved.first_update_steps))
