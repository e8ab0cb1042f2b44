"""The Python interface. The command line is a thin layer over it."""

import os
import time
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from actors.envs import EnvSource, find_env
from actors.errors import InputError
from actors.evaluation import Evaluation, evaluate_policy
from actors.settings import EnvSettings
from actors.trained_policy import TrainedPolicy
from cluster.resolution import Resolved, resolve
from cluster.run_folder import RunFolder
from cluster.training import Run, run_training
from cluster.validation import Tree
from learner.checkpoints import Checkpoint
from troupe import experiments
from troupe.progress import Progress

RunPath = str | os.PathLike[str]


def train(
    experiment: experiments.Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    started: float | None = None,
) -> Run:
    """Train a recipe, a YAML file or a dict, changed by `overrides` such as {"actors.count": 4}.

    The run's seconds count from `started`, a `time.monotonic()` that defaults to now.
    """
    started = started or time.monotonic()
    tree, name = experiments.load(experiment)
    resolved = resolve(experiments.override(tree, overrides or {}))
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
    run: RunPath, overrides: Mapping[str, Any] | None = None, *, started: float | None = None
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
        resolved = resolve(tree)
        if resolved.setup.spec != checkpoint.spec:
            raise InputError(
                "The env's observations or actions are no longer those that the run was trained "
                "on. Undo the change to the env, or start a new run."
            )
        return _run(resolved, folder, checkpoint, started)


def load_policy(run: RunPath) -> TrainedPolicy:
    """The policy in the run's newest checkpoint, on the CPU."""
    return TrainedPolicy(RunFolder(run).load_checkpoint().policy())


def make_env(run: RunPath) -> gym.Env:
    """One env that gives observations as in training. Its rewards are raw."""
    return _source(RunFolder(run).load_checkpoint()).single()


def evaluate(
    run: RunPath, episodes: int = 20, seed: int = 0, max_length: int | None = None
) -> Evaluation:
    """Score the run's newest policy, acting greedily, on fresh episodes."""
    if not 1 <= episodes <= 10**7 or seed < 0 or (max_length is not None and max_length < 1):
        raise InputError(
            "Give 1 to 10,000,000 episodes, a seed of 0 or more, and a max length of 1 or more."
        )
    checkpoint = RunFolder(run).load_checkpoint()
    return evaluate_policy(checkpoint.policy(), _source(checkpoint), episodes, seed, max_length)


def _source(checkpoint: Checkpoint) -> EnvSource:
    return find_env(EnvSettings.model_validate(checkpoint.run["config"]["env"]))


def _require_same_policy(before: Tree, after: Tree) -> None:
    fixed = [
        ("algorithm", "name"),
        ("algorithm", "virtual_batch"),
        ("algorithm", "n_step"),
        ("algorithm", "dueling"),
        ("algorithm", "layer_norm"),
        ("algorithm", "optimizer"),
        ("env", "id"),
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
