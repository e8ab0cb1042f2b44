"""One command's worth of training: wiring the parts together, and taking them down again."""

import logging
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from actors.errors import InputError, RunError
from actors.process import compute_threads
from cluster.controls import Controls
from cluster.loop import limit_reached, run_loop
from cluster.machine import gpu_count
from cluster.mirror import Mirror, url_of
from cluster.pool import Job, Pool
from cluster.prometheus import serve_metrics
from cluster.ray_start import joined_ray, private_ray
from cluster.replay import RunReplay
from cluster.reporter import Reporter
from cluster.resolution import Resolved
from cluster.run_folder import RunFolder
from cluster.saving import Saver
from cluster.schema import Experiment
from cluster.serial_pool import SerialPool
from cluster.signals import Interrupted, StopSignals
from cluster.staffing import Staffing
from cluster.tally import Snapshot, Tally
from learner.algorithms import find_algorithm
from learner.checkpoints import Checkpoint, State
from learner.protocol import ReplayAccess

if TYPE_CHECKING:
    from cluster.fleet import Fleet

log = logging.getLogger("troupe")


@dataclass(frozen=True)
class Run:
    """A run that has reached one of its limits."""

    path: Path
    stopped_by: str  # The limit's key, such as "stop.return"; or "troupe stop"
    metrics: Snapshot  # As in the last lines of metrics.jsonl


def run_training(
    resolved: Resolved,
    folder: RunFolder,
    resumed: Checkpoint | None,
    initial_weights: State,
    *,
    started: float,
    show: Callable[[Snapshot], None],
) -> Run:
    """Train until a limit or a signal, and save. The caller holds the folder's lock."""
    experiment, tally, before = resolved.experiment, Tally(started), resumed.run if resumed else {}
    run: State = {
        "id": before.get("id") or uuid.uuid4().hex,
        "config": experiment.model_dump() | {"out": str(folder.path)},
        "machine_keys": resolved.machine_keys,
        "resumes": before.get("resumes", -1) + 1,
    }
    if resumed:
        tally.load_state_dict(before["tally"])
    if not resolved.most_actors:
        copies = int(experiment.actors.count) * resolved.setup.copies
        tally.cover(experiment.algorithm.scored_copies(copies))
    with ExitStack() as stack:
        url = stack.enter_context(serve_metrics(experiment.metrics, tally))
        signals, controls = stack.enter_context(StopSignals()), Controls(folder.path)
        mirror = None
        if experiment.checkpoint.mirror:
            mirror = Mirror(url_of(experiment.checkpoint.mirror, folder), folder, run["id"])
            stack.callback(lambda: mirror.close(is_urgent=bool(signals.received)))

        def is_interrupted() -> bool:
            return controls.should_stop() or bool(signals.received)

        def should_stop() -> bool:
            return is_interrupted() or bool(limit_reached(experiment.stop, tally))

        # A run that is over already needs no Ray.
        host = None if should_stop() else _open_cluster(experiment, stack)
        signals.install()  # Ray has put in a SIGTERM handler of its own.
        replay = None
        if experiment.replay:
            replay = RunReplay(resolved, folder.replay, host, stack, should_stop)
            replay.begin(before.get("replay"), tally)
        access = replay.access if replay else None
        pool, fleet = _open_pool(resolved, access, run["resumes"], tally, should_stop, host, stack)
        stack.enter_context(compute_threads(int(experiment.learner.threads)))
        if experiment.learner.device != "cpu":
            stack.enter_context(torch.cuda.device(experiment.learner.device))
        algorithm = find_algorithm(experiment.algorithm.name)
        learner = stack.enter_context(
            closing(algorithm.learner(pool.setup, experiment.learner.device))
        )
        if resumed:
            learner.policy.load_state_dict(resumed.weights)
            learner.load_state_dict(resumed.learner)
        else:
            learner.policy.load_state_dict(initial_weights, strict=False)

        # Nothing is written until here, so bad input leaves the folder as it was.
        state = "failed"

        def write_final_status() -> None:
            with suppress(RunError):  # A full disk has been reported already.
                folder.write_status(state, None)

        def keep_count(count: int) -> None:
            run["config"]["actors"] |= {"count": count, "max": None}
            run["machine_keys"] = [key for key in run["machine_keys"] if key != "actors.count"]
            folder.write_config(run["config"])

        folder.copied.unlink(missing_ok=True)
        folder.write_config(run["config"])
        folder.write_status("running", url)
        stack.callback(write_final_status)
        saved_s = before["tally"]["seconds"] if resumed else None
        reporter = Reporter(folder, experiment.metrics, tally, show, saved_s)
        stack.callback(reporter.close)
        saver = Saver(
            folder, experiment.checkpoint, run,
            learner=learner, tally=tally, reporter=reporter, replay=replay, mirror=mirror,
        )  # fmt: skip
        stack.callback(saver.close)
        if not resumed:
            saver.save()  # So that the run can be resumed whenever it is killed.
        elif mirror:
            mirror.send(folder.checkpoints / before["file"], before.get("replay"))
        if not should_stop():
            log.info("%s Run folder: %s", _describe(resolved, replay), folder.path)
            staffing = Staffing(resolved, pool, fleet, tally, controls, keep_count)
            try:
                run_loop(
                    learner, pool, staffing, tally, reporter, saver,
                    stop=experiment.stop, should_stop=should_stop,
                )  # fmt: skip
            except (InputError, RunError):
                saver.save()
                raise
            saver.save()
        state = "stopped" if is_interrupted() else "finished"
        limit, metrics = limit_reached(experiment.stop, tally), tally.snapshot()
    if state == "stopped" and signals.received:
        raise Interrupted(signals.received, folder.path)
    return Run(folder.path, limit or "troupe stop", metrics)


def _open_cluster(experiment: Experiment, stack: ExitStack) -> str | None:
    """Start or join Ray, and return this machine's address on it; None for a serial run."""
    address, actors = experiment.cluster.address, experiment.actors
    if address == "serial":
        return None
    if address != "local":
        return stack.enter_context(joined_ray(address))
    # Ray starts a process ahead of time for each CPU that it is told of.
    return stack.enter_context(private_ray(int(actors.count), gpu_count() if actors.gpus else 0))


def _open_pool(
    resolved: Resolved,
    replay: ReplayAccess | None,
    resumes: int,
    tally: Tally,
    should_stop: Callable[[], bool],
    host: str | None,
    stack: ExitStack,
) -> tuple[Pool, "Fleet | None"]:
    experiment, setup = resolved.experiment, replace(resolved.setup, replay=replay)
    threads = max(1, int(experiment.actors.cpus if host else experiment.learner.threads))
    job = Job(find_algorithm(experiment.algorithm.name).actor, setup, threads, resumes)
    job = job.sharing(experiment.algorithm.shared(experiment.seed))
    if host is None:
        return stack.enter_context(closing(SerialPool(job, should_stop))), None
    from cluster.fleet import Fleet
    from cluster.ray_pool import RayPool

    pool = stack.enter_context(closing(RayPool(job, experiment, tally)))
    return pool, Fleet(resolved, pool, stack) if experiment.cluster.is_joined else None


def _describe(resolved: Resolved, replay: RunReplay | None) -> str:
    experiment, actors = resolved.experiment, resolved.experiment.actors
    count = "as many actors as fit" if resolved.most_actors and not actors.max else actors.count
    return (
        f"Training {experiment.algorithm.name} on {experiment.env.id} "
        f"with {experiment.network.name}: {count} x {actors.envs} envs "
        f"({experiment.cluster.address}), "
        f"learner on {experiment.learner.device}.{f' {replay.description}' if replay else ''}"
    )
