"""One command's worth of training: wiring the parts together, and taking them down again."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from actors.errors import RunError
from actors.process import compute_threads
from cluster.loop import limit_reached, run_loop
from cluster.pool import Job, Pool
from cluster.prometheus import serve_metrics
from cluster.ray_start import joined_ray, private_ray
from cluster.reporter import Reporter
from cluster.resolution import Resolved
from cluster.run_folder import RunFolder
from cluster.serial_pool import SerialPool
from cluster.signals import Interrupted, StopSignals
from cluster.tally import Snapshot, Tally
from learner import checkpoints
from learner.algorithms import ALGORITHMS
from learner.checkpoints import Checkpoint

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

        pool = _open_pool(resolved, resumes, should_stop, stack)
        signals.install()  # Ray has put in a SIGTERM handler of its own.
        stack.enter_context(compute_threads(int(experiment.learner.threads)))
        learner = ALGORITHMS[experiment.algorithm.name].learner(
            pool.setup, experiment.learner.device
        )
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

        def save() -> None:
            run = {
                "config": config,
                "machine_keys": resolved.machine_keys,
                "resumes": resumes,
                "log_sizes": reporter.mark(),
                "tally": tally.state_dict(),
            }
            weights = learner.policy.state_dict()
            checkpoint = Checkpoint(setup.spec, weights, learner.state_dict(), run)
            checkpoints.save(folder.checkpoints, checkpoint, experiment.checkpoint.keep)

        if not resumed:
            save()  # So that the run can be resumed whenever it is killed.
        if not should_stop():
            log.info("%s Run folder: %s", _describe(resolved), folder.path)
            try:
                run_loop(
                    experiment, learner, pool, tally, reporter, should_stop=should_stop, save=save
                )
            except RunError:
                save()
                raise
            save()
        state = "stopped" if signals.received else "finished"
        limit, metrics = limit_reached(experiment.stop, tally), tally.snapshot()
    if state == "stopped":
        raise Interrupted(signals.received or 0, folder.path)
    return Run(folder.path, str(limit), metrics)


def _open_pool(
    resolved: Resolved, resumes: int, should_stop: Callable[[], bool], stack: ExitStack
) -> Pool:
    experiment = resolved.experiment
    address, make_actor = experiment.cluster.address, ALGORITHMS[experiment.algorithm.name].actor
    threads = int(experiment.learner.threads) if address == "serial" else 1
    job = Job(make_actor, resolved.setup, threads, resumes)
    job = job.sharing(experiment.algorithm.shared(experiment.seed))
    if address == "serial" or should_stop():  # A run that is over already needs no Ray.
        return stack.enter_context(closing(SerialPool(job, should_stop)))
    is_local = address == "local"
    # A private Ray is told of one CPU for each actor, so that more actors than cores still fit.
    stack.enter_context(
        private_ray(int(experiment.actors.count)) if is_local else joined_ray(address)
    )
    from cluster.ray_pool import RayPool

    return stack.enter_context(closing(RayPool(job, experiment.actors.timeout_s, is_local)))


def _describe(resolved: Resolved) -> str:
    experiment = resolved.experiment
    return (
        f"Training {experiment.algorithm.name} on {experiment.env.id} "
        f"with {experiment.network.name}: {experiment.actors.count} x "
        f"{experiment.actors.envs} envs ({experiment.cluster.address}), "
        f"learner on {experiment.learner.device}."
    )
