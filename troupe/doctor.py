"""`troupe doctor`: checking the machine, an experiment and its env."""

import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from actors.errors import InputError, RunError
from actors.evaluation.env_check import Finding, check_env, check_seats
from actors.policies.registry import make_policy
from cluster import credentials
from cluster.config.schema import Resolved
from cluster.run.devices import gpu_count, gpu_problem
from cluster.run.replay import RunReplay
from cluster.run.resolution import resolve
from cluster.run_folder import RunFolder
from replay_server.hosting.private_redis import find_redis
from replay_server.limits import cpu_count, free_memory
from troupe import api, experiments

_LEAST_BYTES = 2e9


def _check_machine() -> Iterator[Finding]:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray", "gymnasium"))
    yield Finding("ok", f"Python {platform.python_version()}, {packages}; {cpu_count()} cores.")
    if problem := gpu_problem():
        yield Finding("fix", problem)
    elif gpus := gpu_count():
        yield Finding("ok", f"{gpus} CUDA GPUs; the first is {torch.cuda.get_device_name(0)}.")
    else:
        yield Finding("ok", "No CUDA GPU, so the learner will use the CPU.")
    rooms = [
        ("Memory", free_memory(), "Use fewer actors, or cluster.address=serial."),
        ("The working folder's disk", shutil.disk_usage(".").free, "Set out to another disk."),
    ]
    if Path("/dev/shm").is_dir():
        remedy = "Ray will use the slower disk. In Docker, pass --shm-size=4g."
        rooms.append(("/dev/shm", shutil.disk_usage("/dev/shm").free, remedy))
    for name, free, remedy in rooms:
        text = f"{name} has {free / 1e9:,.1f} GB free."
        yield Finding("ok", text) if free >= _LEAST_BYTES else Finding("note", f"{text} {remedy}")
    if redis := find_redis():
        yield Finding("ok", f"{redis} can hold a replay.")
    else:
        yield Finding(
            "note", "No redis-server is on PATH, so a replay is kept in memory by default."
        )


def _check_experiment(resolved: Resolved, stack: ExitStack) -> Iterator[Finding]:
    settings, setup = resolved.experiment, resolved.setup
    if settings.out:
        RunFolder(settings.out).require_unused()
    settings.algorithm.initial_weights(setup.spec)
    policy = make_policy(setup.spec, seed=0)
    yield Finding(
        "ok",
        f"{settings.algorithm.name} would train {settings.network.name} ({len(policy.flat):,} "
        f"weights) on {settings.actors.count} actors of {setup.copies} envs.",
    )
    if wrapper := resolved.learning_wrapper:
        yield Finding("fix", f"Remove {wrapper}, whose running statistics would not be saved.")
    if settings.replay:
        yield Finding("ok", RunReplay(resolved, Path(), None, stack).description)
    if setup.source.registration is None:
        yield Finding("note", "Only workers can build the env. Run troupe doctor on one of them.")
    elif setup.source.seats:
        yield from check_seats(setup.source, policy)
    else:
        yield from check_env(setup.source, policy, needs_several=setup.copies > 1)


def check(experiment: experiments.Source, overrides: Mapping[str, Any]) -> Iterator[Finding]:
    yield from _check_machine()
    if experiment is None and not overrides:
        return
    try:
        tree = experiments.override(experiments.load(experiment)[0], overrides)
        if not tree.get("stop"):
            yield Finding("note", "To train, set stop.steps, stop.seconds or stop.return.")
        # So that an env can be checked before there is an experiment for it.
        given = {key: value for key, value in tree.items() if value}
        tree = {"algorithm": {"name": "ppo"}, "stop": {"steps": 1}} | given
        with api.session(tree) as (tree, _), ExitStack() as stack:
            stored = tree if experiments.is_stored_config(tree) else None
            for level, text in _check_experiment(resolve(tree, stored=stored, keep=stack), stack):
                yield Finding(level, credentials.hide(text))
    except (InputError, RunError) as error:
        yield Finding("fix", str(error))
