"""One command's worth of training: wiring the parts together, and taking them down again."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from actors.errors import InputError, RunError
from actors.process import compute_threads
from cluster.best import Best
from cluster.loop import limit_reached, run_loop
from cluster.machine import gpu_count
from cluster.pool import Job, Pool
from cluster.prometheus import serve_metrics
from cluster.ray_start import joined_ray, private_ray
from cluster.replay import RunReplay
from cluster.reporter import Reporter
from cluster.resolution import Resolved
from cluster.run_folder import RunFolder
from cluster.schema import Experiment
from cluster.serial_pool import SerialPool
from cluster.signals import Interrupted, StopSignals
from cluster.tally import Snapshot, Tally
from learner import checkpoints
from learner.algorithms import find_algorithm
from learner.checkpoints import Checkpoint
from learner.protocol import Setup

log = logging.getLogger("troupe")


@dataclass(frozen=True)
class Run:
    """A run that has reached one of its limits."""

    path: Path
    stopped_by: str  # The limit's key, such as "stop.return"
    metrics: Snapshot  # As in the last lines of metrics.jsonl


def run_training(
    resolved: Resolved,
    folder: RunFolder,
    resumed: Checkpoint | None,
    *,
    started: float,
    show: Callable[[Snapshot], None],
) -> Run:
    """Train until a limit or a signal, and save. The caller holds the folder's lock."""
    experiment, setup = resolved.experiment, resolved.setup
    config = experiment.model_dump() | {"out": str(folder.path)}
    resumes = resumed.run["resumes"] + 1 if resumed else 0
    tally = Tally(started, resolved.scored_copies)
    if resumed:
        tally.load_state_dict(resumed.run["tally"])
    with ExitStack() as stack:
        url = stack.enter_context(serve_metrics(experiment.metrics, tally))
        signals = stack.enter_context(StopSignals())

        def should_stop() -> bool:
            return bool(signals.received or limit_reached(experiment.stop, tally))

        # A run that is over already needs no Ray.
        host = None if should_stop() else _open_cluster(resolved, stack)
        signals.install()  # Ray has put in a SIGTERM handler of its own.
        replay = RunReplay(resolved, folder.replay, host, stack) if experiment.replay else None
        if replay and resumed and resumed.run["replay"] and not should_stop():
            replay.restore(resumed.run["replay"])
        setup = replace(setup, replay=replay.access if replay else None)
        pool = _open_pool(experiment, setup, resumes, should_stop, on_ray=host is not None)
        stack.callback(pool.close)
        stack.enter_context(compute_threads(int(experiment.learner.threads)))
        learner = find_algorithm(experiment.algorithm.name).learner(
            pool.setup, experiment.learner.device
        )
        stack.callback(learner.close)
        if resumed:
            learner.policy.load_state_dict(resumed.weights)
            learner.load_state_dict(resumed.learner)

        # Nothing is written until here, so bad input leaves the folder as it was.
        folder.write_config(config)
        folder.write_status("running", url)
        state = "failed"
        stack.callback(lambda: folder.write_status(state, None))
        log_sizes = resumed.run["log_sizes"] if resumed else None
        reporter = stack.enter_context(closing(Reporter(folder, tally, show, log_sizes)))

        best = Best(folder.best, learner.policy, tally)

        def save() -> None:
            weights, state = learner.policy.state_dict(), learner.state_dict()
            run = {
                "config": config,
                "machine_keys": resolved.machine_keys,
                "resumes": resumes,
                "log_sizes": reporter.mark(),
                "tally": tally.state_dict(),
                "replay": replay and replay.save(),
            }
            checkpoint = Checkpoint(setup.spec, weights, state, run)
            checkpoints.save(folder.checkpoints, checkpoint, experiment.checkpoint.keep)
            best.save(config)
            if replay:
                replay.prune([run["replay"] for run in checkpoints.run_states(folder.checkpoints)])

        if not resumed:
            save()  # So that the run can be resumed whenever it is killed.
        if not should_stop():
            log.info("%s Run folder: %s", _describe(experiment, replay), folder.path)
            try:
                run_loop(
                    experiment,
                    learner,
                    pool,
                    tally,
                    reporter,
                    should_stop=should_stop,
                    on_score=best.consider,
                    save=save,
                )
            except (InputError, RunError):
                save()
                raise
            save()
        state = "stopped" if signals.received else "finished"
        limit, metrics = limit_reached(experiment.stop, tally), tally.snapshot()
    if state == "stopped":
        raise Interrupted(signals.received or 0, folder.path)
    return Run(folder.path, str(limit), metrics)


def _open_cluster(resolved: Resolved, stack: ExitStack) -> str | None:
    """Start or join Ray, and return this machine's address on it; None for a serial run."""
    experiment, address = resolved.experiment, resolved.experiment.cluster.address
    if address == "serial":
        return None
    if address != "local":
        return stack.enter_context(joined_ray(address))
    # A private Ray is told of all the CPUs and custom resources that are asked for. So more actors
    # than cores still fit, and a cluster's experiment runs unchanged.
    actors, count = experiment.actors, int(experiment.actors.count)
    cpus, gpus = count * math.ceil(actors.cpus), gpu_count() if actors.gpus else 0
    resources = {name: float(count * math.ceil(each)) for name, each in actors.resources.items()}
    return stack.enter_context(private_ray(cpus, gpus, resources))


def _open_pool(
    experiment: Experiment,
    setup: Setup[Any],
    resumes: int,
    should_stop: Callable[[], bool],
    on_ray: bool,
) -> Pool:
    threads = max(1, int(experiment.actors.cpus if on_ray else experiment.learner.threads))
    job = Job(find_algorithm(experiment.algorithm.name).actor, setup, threads, resumes)
    job = job.sharing(experiment.algorithm.shared(experiment.seed))
    if not on_ray:
        return SerialPool(job, should_stop)
    from cluster.ray_pool import RayPool

    if experiment.cluster.address != "local":
        return RayPool(job, experiment.actors, is_private=False)
    # The memory has been checked already, and Ray would count on less than there is.
    return RayPool(job, experiment.actors.model_copy(update={"memory_gb": 0}), is_private=True)


def _describe(experiment: Experiment, replay: RunReplay | None) -> str:
    return (
        f"Training {experiment.algorithm.name} on {experiment.env.id} "
        f"with {experiment.network.name}: {experiment.actors.count} x "
        f"{experiment.actors.envs} envs ({experiment.cluster.address}), "
        f"learner on {experiment.learner.device}.{f' {replay.description}' if replay else ''}"
    )
