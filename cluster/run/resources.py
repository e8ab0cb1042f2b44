"""Sharing this machine's cores and GPUs out among actors and learner."""

import math

import torch

from actors.errors import InputError
from actors.process import require_memory
from cluster.config.schema import ActorSettings, Experiment, LearnerSettings
from cluster.ray_backend.start import joined_ray
from cluster.run.devices import gpu_count
from learner.protocol import MIN_ENVS_PER_ACTOR, Plan
from replay_server.limits import cpu_count, free_memory

# Where many actors may feed the learner at once, it must not drown in small packets.
_MIN_COPIES_ON_A_CLUSTER = 16
_MOST_PACKETS_PER_BATCH = 4  # Where the lag is unbounded. Few envs waste an actor's forward pass.
_ENVS_TO_EVALUATE = 16  # In a run without actors
_ACTORS_ON_A_TYPICAL_WORKER, _BYTES_FOR_ENVS = 16, 300e6
# With Ray and torch loaded, and before any env. Torch with CUDA takes the most.
_BYTES_PER_PROCESS = 330e6 if torch.version.cuda else 150e6


def _fitting(actors: ActorSettings) -> float:
    """How many actors this machine has the GPUs and memory for."""
    by_gpus = gpu_count() / actors.gpus if actors.gpus else math.inf
    return min(by_gpus, free_memory() / 1e9 / actors.memory_gb if actors.memory_gb else math.inf)


def _require_room_for_learners(given: Experiment, device: str) -> None:
    count, threads = given.learner.count, given.learner.threads
    if count == 1 or given.cluster.is_joined:
        return
    each = 1 if threads == "auto" else threads
    if device != "cpu" and count > gpu_count():
        raise InputError(
            f"learner.count: {count} learners need a GPU each, and this machine has {gpu_count()}. "
            "Lower it, set learner.device=cpu, or join a cluster."
        )
    if count * each > cpu_count():
        raise InputError(
            f"learner.count: {count} learners need {count * each} cores, and this machine has "
            f"{cpu_count()}. Lower learner.count or learner.threads, or join a cluster."
        )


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
    _require_room_for_learners(given, device)
    learners = 1 if given.cluster.is_joined else given.learner.count  # Those on this machine
    if threads == "auto":
        busy = {
            "light": 1,
            "takes_turns": cores,
            "overlaps": max(1, cores // 2),
            "dominates": cores - cores // 4,
        }[plan.learner]
        threads = 1 if not heavy else cores if serial else busy if device == "cpu" else 1
        threads = max(1, threads // learners)
    if (count == 0) != (plan.copies == 0) and count != "auto":
        name = given.algorithm.name
        cause = f"{name} needs at least one" if plan.copies else f"{name} has no actors"
        raise InputError(f"actors.count is {count}, but {cause}. Remove it.")
    if given.actors.max and not plan.copies:
        raise InputError(f"actors.max would be ignored: {given.algorithm.name} has no actors.")
    if not plan.copies:
        count, envs = 0, _ENVS_TO_EVALUATE if envs == "auto" else envs
    if count == "auto":
        # On two cores, a second actor fills the time that the learner leaves.
        least = 1 if plan.learner == "dominates" else min(cores, 2)
        spare = cores if plan.learner == "takes_turns" else max(least, cores - threads * learners)
        count = 1 if serial else max(1, int(min(spare / given.actors.cpus, fitting)))
        count = min(count, max(1, int(free_memory() / (_BYTES_PER_PROCESS + _BYTES_FOR_ENVS))))
        if given.cluster.is_joined:
            count = _expected_on_cluster(given)
        useful = plan.useful_actors(MIN_ENVS_PER_ACTOR if envs == "auto" else envs)
        count = min(count, useful or count, given.actors.max or count)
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
            least = _MIN_COPIES_ON_A_CLUSTER if is_crowd else MIN_ENVS_PER_ACTOR
            if plan.learner == "overlaps" and plan.max_lag is None:
                least = max(least, plan.copies // _MOST_PACKETS_PER_BATCH)
            envs = max(math.ceil(envs / count), min(envs, least))
            while plan.max_lag and plan.copies % envs and envs > least:
                envs -= 1  # Packets then add up to a batch exactly, whoever collects them.
        envs = min(envs, plan.most_per_actor)
    actors = given.actors.model_copy(update={"count": count, "envs": envs})
    return actors, given.learner.model_copy(update={"device": device, "threads": threads})
