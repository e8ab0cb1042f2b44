"""Opening a run's cluster, pools and further learners: in this process, or on Ray."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from cluster.config.schema import Experiment, Resolved
from cluster.metrics.tracker import Tracker
from cluster.pool.followers import Followers, LearnerJob, ThreadFollowers
from cluster.pool.protocol import Job, Nodes, Pool
from cluster.pool.serial import SerialPool
from cluster.ray_backend.start import joined_ray, private_ray
from cluster.run.devices import gpu_count
from learner.protocol import Actor, ActorContext, Algorithm, Setup

_WEIGHTS_WORTH_A_MEAN = 50_000  # With fewer, a gradient costs the learner less than its message.


def open_cluster(experiment: Experiment, stack: ExitStack) -> str | None:
    """Start or join Ray, and return this machine's address on it; None for a serial run."""
    address, actors = experiment.cluster.address, experiment.actors
    if address == "serial":
        return None
    if address != "local":
        return stack.enter_context(joined_ray(address))
    # Ray starts a process ahead of time for each CPU that it is told of.
    processes = max(1, int(actors.count)) + experiment.learner.count - 1
    gpus, has_variables = gpu_count() if actors.gpus else 0, experiment.cluster.runtime_env.env_vars
    return stack.enter_context(private_ray(processes, gpus, is_fresh=bool(has_variables)))


def training_options(resolved: Resolved) -> dict[str, Any]:
    """Fields of the `Job` that the evaluator's does not share."""
    experiment, options = resolved.experiment, {"device": resolved.experiment.actors.device}
    if experiment.learner.count > 1 and not experiment.replay:
        return options | {"arrays_go": "to_learners"}
    if experiment.algorithm.averages_on_nodes and resolved.weights >= _WEIGHTS_WORTH_A_MEAN:
        return options | {"arrays_go": "to_a_mean"}
    return options


def open_pool_of(
    experiment: Experiment,
    resumes: int,
    tracker: Tracker,
    stack: ExitStack,
    host: str | None,
    actor: Callable[[Setup[Any], ActorContext], Actor],
    setup: Setup[Any],
    should_stop: Callable[[], bool],
    options: dict[str, Any] | None = None,
) -> Pool:
    threads = max(1, int(experiment.actors.cpus if host else experiment.learner.threads))
    job = Job(actor, setup, threads, resumes, **options or {})
    if host is None:
        return stack.enter_context(closing(SerialPool(job, should_stop)))
    from cluster.ray_backend.pool import RayPool

    return stack.enter_context(closing(RayPool(job, experiment, tracker)))


def open_followers(
    experiment: Experiment,
    algorithm: Algorithm,
    setup: Setup[Any],
    host: str | None,
    stack: ExitStack,
) -> Followers | None:
    if (settings := experiment.learner).count == 1:
        return None
    job = LearnerJob(algorithm.learner, setup, int(settings.threads), settings.timeout_s)
    if host is None:
        return ThreadFollowers(job, settings.device)
    from cluster.ray_backend.followers import RayFollowers

    return RayFollowers(job, experiment, host, stack)


def watch_nodes(resolved: Resolved, pool: Any, stack: ExitStack) -> Nodes | None:
    from cluster.ray_backend.nodes import RayNodes

    return RayNodes(resolved, pool, stack) if resolved.experiment.cluster.is_joined else None
