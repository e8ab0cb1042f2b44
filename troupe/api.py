"""The Python interface. The command line is a thin layer over it."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from actors.envs.lookup import Factory
from actors.envs.probe import probe_env
from actors.envs.source import EnvSource, find_env
from actors.errors import InputError
from actors.evaluation.onnx_export import export_policy
from actors.evaluation.scoring import Evaluation, episode_seeds, evaluate_policy
from actors.evaluation.trained_policy import TrainedPolicy
from actors.evaluation.video import record
from actors.seeds import own_globals
from actors.settings import EnvSettings
from cluster import credentials
from cluster.config.schema import Experiment, Resolved
from cluster.config.validation import Tree, validate
from cluster.environment import environment
from cluster.ray_backend.start import joined_ray
from cluster.run import mirror
from cluster.run.resolution import resolve
from cluster.run.training import Run, run_training
from cluster.run_folder import RunFolder
from learner.checkpoints import Checkpoint
from troupe import experiments
from troupe.outlets import harmless_output
from troupe.progress import Progress
from troupe.resuming import require_same_policy, settings_to_resume

RunPath = str | os.PathLike[str]
_EVALUATION_COPIES = 16


def train(
    experiment: experiments.Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: Factory | None = None,
    started: float | None = None,
    or_resume: bool = False,
) -> Run:
    """Train a recipe, a YAML file or a dict, changed by `overrides` such as {"actors.count": 4}.

    `env` is a function that builds one env, in place of `env.id`. With `or_resume`, a run that
    `out` or its mirror already holds goes on. The run's seconds count from `started`, a
    `time.monotonic()` that defaults to now.
    """
    started = started or time.monotonic()
    given, name = experiments.load(experiment)
    tree, env = experiments.with_factory(experiments.override(given, overrides or {}), env)
    with session(tree) as (tree, settings):
        if or_resume and (begun := _begun_run(settings)):
            del tree["out"]
            return resume(begun, tree, env=env, started=started)
        stored = given if experiments.is_stored_config(given) else None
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
            is_blank = or_resume and not any(line["env_steps"] for line in folder.recent_metrics())
            folder.require_unused(is_blank)
            with folder.lock():
                folder.require_unused(is_blank)  # Another command may have finished meanwhile.
                return run_training(resolved, folder, None, weights, started, progress.show)


def resume(
    run: RunPath,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: Factory | None = None,
    started: float | None = None,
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
            return run_training(resolved, folder, checkpoint, {}, started, progress.show)


def load_policy(run: RunPath, *, best: bool = False) -> TrainedPolicy:
    """The run's newest or best policy, on the CPU."""
    return TrainedPolicy(RunFolder(run).load_checkpoint(best).policy())


def make_env(run: RunPath, *, env: Factory | None = None) -> gym.Env:
    """One env that gives observations as in training. Its rewards are raw."""
    folder = RunFolder(run)
    checkpoint = folder.load_checkpoint()
    return _source(_env_settings(folder, checkpoint), checkpoint, env).single()


def evaluate(
    run: RunPath,
    episodes: int = 20,
    seed: int = 0,
    max_length: int | None = None,
    *,
    best: bool = False,
    env: Factory | None = None,
    video: RunPath | None = None,
) -> Evaluation:
    """Score the run's newest or best policy, acting greedily, on fresh episodes.

    `video` is an .mp4 or .gif file for the first of them.
    """
    if not 1 <= episodes <= 10**7 or seed < 0 or (max_length is not None and max_length < 1):
        raise InputError(
            "Give 1 to 10,000,000 episodes, a seed of 0 or more, and a max length of 1 or more."
        )
    folder = RunFolder(run)
    checkpoint = folder.load_checkpoint(best)
    settings, policy = _env_settings(folder, checkpoint), checkpoint.policy()
    with credentials.guarding(settings, {}), own_globals(seed), ExitStack() as stack:
        facts = probe_env(_source(settings, checkpoint, env), stack, render=video is not None)
        spaces = replace(policy.spec, observations=facts.observations, actions=facts.actions)
        if not policy.spec.fits(spaces):
            raise InputError("The env's spaces are not those that the run was trained on.")
        source = replace(facts.source, max_length=max_length or facts.source.max_length)
        if video is not None:
            first_seed, file = int(episode_seeds(seed, episodes)[0]), Path(video).expanduser()
            record(TrainedPolicy(policy), source.spare[0], source, first_seed, file)
        copies = min(_EVALUATION_COPIES, _training_copies(checkpoint))
        return evaluate_policy(policy, source, episodes, seed, copies)


def export(run: RunPath, file: RunPath, *, best: bool = False) -> None:
    """Write the run's newest or best policy as one ONNX file."""
    export_policy(RunFolder(run).load_checkpoint(best).policy(), Path(file).expanduser())


def _training_copies(checkpoint: Checkpoint) -> int:
    actors = credentials.expanded({"actors": checkpoint.run["config"]["actors"]})["actors"]
    return int(actors["count"]) * int(actors["envs"])


def _env_settings(folder: RunFolder, checkpoint: Checkpoint) -> Tree:
    saved = {"env": checkpoint.run["config"]["env"] | {"action_mask": checkpoint.spec.masked}}
    with suppress(InputError):
        return credentials.restored(saved, {})
    whole = experiments.load(folder.config)[0] if folder.config.exists() else {}
    return credentials.restored(saved, whole)


def _source(settings: Tree, checkpoint: Checkpoint, factory: Factory | None) -> EnvSource:
    """Its copies are numbered after the run's own, which may still be playing."""
    source = find_env(EnvSettings.model_validate(credentials.expanded(settings)["env"]), factory)
    return source.starting_at(_training_copies(checkpoint))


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
    with ExitStack() as stack:
        if given.cluster.is_joined:
            stack.enter_context(joined_ray(given.cluster.address))
        keep = stack if given.cluster.address == "serial" else None
        resolved = resolve(tree, factory, stored=stored, keep=keep)
        yield resolved, stack.enter_context(Progress(given.stop, resolved.first_update_steps))
