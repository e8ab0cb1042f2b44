"""The Python interface. The command line is a thin layer over it."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from actors.env_lookup import Factory
from actors.env_probe import probe_env
from actors.envs import EnvSource, find_env
from actors.errors import InputError
from actors.evaluation import Evaluation, episode_seeds, evaluate_policy
from actors.onnx_export import export_policy
from actors.settings import EnvSettings
from actors.trained_policy import TrainedPolicy
from actors.video import record
from cluster import mirror
from cluster.ray_start import environment, joined_ray
from cluster.resolution import Resolved, resolve
from cluster.run_folder import RunFolder
from cluster.schema import Experiment
from cluster.training import Run, run_training
from cluster.validation import Tree, validate
from learner.checkpoints import Checkpoint, State
from troupe import experiments
from troupe.progress import Progress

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
    tree, name = experiments.load(experiment)
    tree, env = experiments.with_factory(experiments.override(tree, overrides or {}), env)
    if or_resume and (begun := _begun_run(validate(tree))):
        del tree["out"]
        return resume(begun, tree, env=env, started=started)
    with _resolving(tree, env) as resolved:
        settings = resolved.experiment
        weights = settings.algorithm.initial_weights(resolved.setup.spec)
        if settings.out is None:
            folder = RunFolder.named(name or f"{settings.env.id}-{settings.algorithm.name}")
        else:
            folder = RunFolder(settings.out)
        # A run that was killed before its first checkpoint has nothing to lose.
        is_blank = or_resume and not any(line["env_steps"] for line in folder.recent_metrics())
        folder.require_unused(is_blank)
        with folder.lock():
            folder.require_unused(is_blank)  # Another command may have finished here meanwhile.
            return _run(resolved, folder, None, weights, started)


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
        tree = experiments.override(_settings_to_resume(folder, checkpoint), overrides)
        _require_same_policy(checkpoint.run["config"], tree)
        with _resolving(tree, env) as resolved:
            if not resolved.setup.spec.fits(checkpoint.spec):
                raise InputError(
                    "The env's spaces or the network are no longer those that the run was trained "
                    "with. Undo the change, or start a new run."
                )
            return _run(resolved, folder, checkpoint, {}, started)


def load_policy(run: RunPath, *, best: bool = False) -> TrainedPolicy:
    """The run's newest or best policy, on the CPU."""
    return TrainedPolicy(RunFolder(run).load_checkpoint(best).policy())


def make_env(run: RunPath, *, env: Factory | None = None) -> gym.Env:
    """One env that gives observations as in training. Its rewards are raw."""
    return _source(RunFolder(run).load_checkpoint(), env).single()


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
    checkpoint = RunFolder(run).load_checkpoint(best)
    facts, policy = probe_env(_source(checkpoint, env)), checkpoint.policy()
    if not policy.spec.fits(
        replace(policy.spec, observations=facts.observations, actions=facts.actions)
    ):
        raise InputError("The env's spaces are not those that the run was trained on.")
    source = replace(facts.source, max_length=max_length or facts.source.max_length)
    if video is not None:
        first_seed = int(episode_seeds(seed, episodes)[0])
        record(TrainedPolicy(policy), source, first_seed, Path(video).expanduser())
    copies = min(_EVALUATION_COPIES, _training_copies(checkpoint))
    return evaluate_policy(policy, source, episodes, seed, copies)


def export(run: RunPath, file: RunPath, *, best: bool = False) -> None:
    """Write the run's newest or best policy as one ONNX file."""
    export_policy(RunFolder(run).load_checkpoint(best).policy(), Path(file).expanduser())


def _training_copies(checkpoint: Checkpoint) -> int:
    actors = checkpoint.run["config"]["actors"]
    return actors["count"] * actors["envs"]


def _source(checkpoint: Checkpoint, factory: Factory | None) -> EnvSource:
    """Its copies are numbered after the run's own, which may still be playing."""
    saved = checkpoint.run["config"]["env"] | {"action_mask": checkpoint.spec.masked}
    source = find_env(EnvSettings.model_validate(saved), factory)
    return source.starting_at(_training_copies(checkpoint))


def _begun_run(given: Experiment) -> Path | None:
    if given.out is None:
        raise InputError("--or-resume needs to know where the run is. Set out.")
    folder = RunFolder(given.out)
    if folder.has_checkpoint():
        return folder.path
    url = given.checkpoint.mirror and mirror.url_of(given.checkpoint.mirror, folder)
    with environment(given.cluster.runtime_env.variables()):
        return mirror.fetch(url, given.out).path if url and mirror.holds_run(url) else None


def _settings_to_resume(folder: RunFolder, checkpoint: Checkpoint) -> Tree:
    """They come from config.yaml, so that edits to it count and are never overwritten."""
    saved = checkpoint.run["config"]
    tree = experiments.load(folder.config)[0] if folder.config.exists() else saved
    for dotted in checkpoint.run["machine_keys"]:
        section, key = dotted.split(".")
        if isinstance(tree.get(section), dict) and tree[section].get(key) == saved[section][key]:
            tree = experiments.override(tree, {dotted: "auto"})
    return tree


@contextmanager
def _resolving(tree: Tree, factory: Factory | None) -> Iterator[Resolved]:
    """Within the block, the experiment's variables are set and its cluster is joined."""
    given = validate(tree)
    given.stop.require_limit()
    with environment(given.cluster.runtime_env.variables()), ExitStack() as stack:
        if given.cluster.is_joined:
            stack.enter_context(joined_ray(given.cluster.address))
        yield resolve(tree, factory)


def _require_same_policy(before: Tree, after: Tree) -> None:
    fixed = [
        ("algorithm", "name"),
        ("algorithm", "virtual_batch"),
        ("algorithm", "n_step"),
        ("algorithm", "dueling"),
        ("algorithm", "layer_norm"),
        ("algorithm", "optimizer"),
        ("algorithm", "baseline"),
        ("env", "id"),
        *([("env", "action_mask")] if before.get("replay") else []),  # Masks lie in its rows.
    ]
    fixed += [("network", key) for key in before["network"] if key != "precision"]
    for section, key in fixed:
        was, keys = before[section].get(key), after.get(section)
        if was is not None and isinstance(keys, dict) and keys.get(key, was) not in (was, "auto"):
            raise InputError(
                f"{section}.{key} cannot change on resume: the run has {was}. Start a new run."
            )


def _run(
    resolved: Resolved,
    folder: RunFolder,
    resumed: Checkpoint | None,
    weights: State,
    started: float,
) -> Run:
    with Progress(resolved.experiment.stop) as progress:
        return run_training(resolved, folder, resumed, weights, started=started, show=progress.show)
