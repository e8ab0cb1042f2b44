"""Sharing this machine's cores and GPUs out among actors and learner."""

import math
import re

import torch

from actors.errors import InputError
from actors.process import require_memory
from cluster.config.schema import ActorSettings, Experiment, LearnerSettings
from cluster.controls import MAX_ACTORS
from cluster.ray_backend.start import joined_ray
from learner.protocol import AlgorithmSettings, Plan
from replay_server.limits import cpu_count, free_memory

_MIN_COPIES_PER_ACTOR = 4
# Where many actors may feed the learner at once, it must not drown in small packets.
_MIN_COPIES_ON_A_CLUSTER = 16
_ACTORS_ON_A_TYPICAL_WORKER = 16
_BYTES_PER_PROCESS = 150e6  # With torch and Ray loaded, and before any env


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _fitting(actors: ActorSettings) -> float:
    """How many actors this machine has the GPUs and memory for."""
    by_gpus = gpu_count() / actors.gpus if actors.gpus else math.inf
    return min(by_gpus, free_memory() / 1e9 / actors.memory_gb if actors.memory_gb else math.inf)


def choose_device(name: str, algorithm: AlgorithmSettings) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"learner.device is {name!r}, but should be auto, cpu, cuda or cuda:N.")
    gpus = gpu_count() if name != "cpu" else 0
    if name == "auto":
        return "cuda" if gpus and algorithm.uses_gradients else "cpu"
    if name != "cpu" and (torch.device(name).index or 0) >= gpus:
        raise InputError(
            f"learner.device: {name} needs that CUDA GPU, and torch {torch.__version__} finds "
            f"{gpus or 'none'} here. Set learner.device=cpu, or run on a machine that has it."
        )
    if name != "cpu" and not algorithm.uses_gradients:
        raise InputError(f"learner.device would be ignored: {algorithm.name} has no use for a GPU.")
    return name


def useful_actors(plan: Plan, envs: int) -> int:
    """More would idle, since the learner takes turns with them and its batch is fixed."""
    if not (plan.shared_out and plan.learner == "takes_turns"):
        return MAX_ACTORS
    each = min(envs, _MIN_COPIES_PER_ACTOR) if plan.may_rest_envs else envs
    return math.ceil(plan.copies / each)


def _expected_on_cluster(given: Experiment) -> int:
    with joined_ray(given.cluster.address):
        from cluster.ray_backend.placement import capacity

        return given.actors.max or capacity(given.actors.bundle) or _ACTORS_ON_A_TYPICAL_WORKER


def share_cores(
    given: Experiment, plan: Plan, device: str, heavy: bool
) -> tuple[ActorSettings, LearnerSettings]:
    """Share out the cores. `heavy` says whether the network gains from more than one thread."""
    cores, serial = cpu_count(), given.cluster.address == "serial"
    threads, count, envs = given.learner.threads, given.actors.count, given.actors.envs
    fitting = _fitting(given.actors) if given.cluster.address == "local" else math.inf
    if threads == "auto":
        busy = {
            "light": 1,
            "takes_turns": cores,
            "overlaps": max(1, cores // 2),
            "dominates": cores - cores // 4,
        }[plan.learner]
        threads = 1 if not heavy else cores if serial else busy if device == "cpu" else 1
    if count == "auto":
        # On two cores, a second actor fills the time that the learner leaves.
        least = 1 if plan.learner == "dominates" else min(cores, 2)
        spare = cores if plan.learner == "takes_turns" else max(least, cores - threads)
        count = 1 if serial else max(1, int(min(spare / given.actors.cpus, fitting)))
        count = min(count, max(1, int(free_memory() / (3 * _BYTES_PER_PROCESS))))
        if given.cluster.is_joined:
            count = _expected_on_cluster(given)
        useful = useful_actors(plan, _MIN_COPIES_PER_ACTOR if envs == "auto" else envs)
        count = min(count, useful, given.actors.max or count)
    elif count > (given.actors.max or count):
        raise InputError(
            f"actors.count ({count}) exceeds actors.max ({given.actors.max}). Change either."
        )
    if count > fitting + 1e-6:
        raise InputError(
            f"{count} actors with actors.gpus {given.actors.gpus:g} and actors.memory_gb "
            f"{given.actors.memory_gb:g} do not fit: this machine has {gpu_count()} CUDA GPUs and "
            f"{free_memory() / 1e9:.1f} GB free. Ask for less, or join a cluster."
        )
    if given.cluster.address == "local":
        require_memory(count * _BYTES_PER_PROCESS, f"{count:,} actors", "Lower actors.count.")
    if envs == "auto":
        envs = plan.copies
        if plan.shared_out:
            is_crowd = given.cluster.is_joined and plan.learner != "takes_turns"
            least = _MIN_COPIES_ON_A_CLUSTER if is_crowd else _MIN_COPIES_PER_ACTOR
            envs = max(math.ceil(envs / count), min(envs, least))
        envs = min(envs, plan.most_per_actor)
    actors = given.actors.model_copy(update={"count": count, "envs": envs})
    return actors, given.learner.model_copy(update={"device": device, "threads": threads})
