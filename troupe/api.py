"""The Python interface. The command line is a thin layer over it."""

import os
import time
from collections.abc import Mapping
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
from cluster.resolution import Resolved, resolve
from cluster.run_folder import RunFolder
from cluster.training import Run, run_training
from cluster.validation import Tree
from learner.checkpoints import Checkpoint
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
) -> Run:
    """Train a recipe, a YAML file or a dict, changed by `overrides` such as {"actors.count": 4}.

    `env` is a function that builds one env, in place of `env.id`.
    The run's seconds count from `started`, a `time.monotonic()` that defaults to now.
    """
    started = started or time.monotonic()
    tree, name = experiments.load(experiment)
    resolved = resolve(*experiments.with_factory(experiments.override(tree, overrides or {}), env))
    settings = resolved.experiment
    if settings.out is None:
        folder = RunFolder.named(name or f"{settings.env.id}-{settings.algorithm.name}")
    else:
        folder = RunFolder(settings.out)
    folder.require_unused()
    with folder.lock():
        folder.require_unused()  # Another command may have finished here in the meantime.
        return _run(resolved, folder, None, started)


def resume(
    run: RunPath,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: Factory | None = None,
    started: float | None = None,
) -> Run:
    """Go on from the run's newest whole checkpoint. Limits count from the start of the run."""
    started = started or time.monotonic()
    folder = RunFolder(run)
    folder.require_checkpoint()
    with folder.lock():
        checkpoint = folder.load_checkpoint()
        saved = checkpoint.run["config"]
        # The settings come from config.yaml, so that edits to it count and are never overwritten.
        tree = experiments.load(folder.config)[0] if folder.config.exists() else saved
        for dotted in checkpoint.run["machine_keys"]:
            section, key = dotted.split(".")
            if (
                isinstance(tree.get(section), dict)
                and tree[section].get(key) == saved[section][key]
            ):
                tree = experiments.override(tree, {dotted: "auto"})
        if "out" in (overrides or {}):
            raise InputError("out cannot change on resume. Copy the folder, and resume the copy.")
        tree = experiments.override(tree, overrides or {})
        _require_same_policy(saved, tree)
        resolved = resolve(tree, env)
        if not resolved.setup.spec.fits(checkpoint.spec):
            raise InputError(
                "The env's spaces or the network are no longer those that the run was trained "
                "with. Undo the change, or start a new run."
            )
        return _run(resolved, folder, checkpoint, started)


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


def _require_same_policy(before: Tree, after: Tree) -> None:
    fixed = [
        ("algorithm", "name"),
        ("algorithm", "virtual_batch"),
        ("algorithm", "n_step"),
        ("algorithm", "dueling"),
        ("algorithm", "layer_norm"),
        ("algorithm", "optimizer"),
        ("env", "id"),
        *([("env", "action_mask")] if before.get("replay") else []),  # Masks lie in its rows.
    ]
    for section, key in [*fixed, *(("network", key) for key in before["network"])]:
        was, keys = before[section].get(key), after.get(section)
        if was is not None and isinstance(keys, dict) and keys.get(key, was) != was:
            raise InputError(
                f"{section}.{key} cannot change on resume: the run has {was}. Start a new run."
            )


def _run(resolved: Resolved, folder: RunFolder, resumed: Checkpoint | None, started: float) -> Run:
    with Progress(resolved.experiment.stop) as progress:
        return run_training(resolved, folder, resumed, started=started, show=progress.show)
