"""One command's worth of training: wiring the parts together, and taking them down again."""

import json
import logging
import uuid
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from actors.errors import InputError, RunError
from actors.process import compute_threads
from cluster import credentials
from cluster.config.schema import Experiment, Resolved
from cluster.config.validation import Tree
from cluster.controls import Controls
from cluster.metrics.prometheus import serve_metrics
from cluster.metrics.reporter import Reporter
from cluster.metrics.tracker import Snapshot, Tracker
from cluster.pool.protocol import Job, Nodes, Pool
from cluster.pool.scaling import Scaler
from cluster.pool.serial import SerialPool
from cluster.ray_backend.start import joined_ray, private_ray
from cluster.run.ending import is_out_of_time, limit_reached, require_an_update
from cluster.run.loop import run_loop
from cluster.run.mirror import Mirror, url_of
from cluster.run.replay import RunReplay
from cluster.run.resources import gpu_count
from cluster.run.saving import Saver
from cluster.run_folder import RunFolder
from cluster.signals import Interrupted, StopSignals
from learner.algorithms import find_algorithm
from learner.checkpoints import Checkpoint, State
from learner.protocol import Learner, ReplayAccess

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
    started: float,
    show: Callable[[Snapshot], None],
) -> Run:
    """Train until a limit or a signal, and save. The caller holds the folder's lock."""
    experiment = resolved.experiment
    tracker = Tracker(started)
    before = resumed.run if resumed else {}
    run: State = {
        "id": before["id"] if resumed else uuid.uuid4().hex,
        "config": resolved.config | {"out": str(folder.path)},
        "machine_keys": resolved.machine_keys,
        "resumes": before.get("resumes", -1) + 1,
    }
    task = _task(run["config"])
    is_new_task = bool(resumed) and _has_changed(task, before["config"], folder)
    if resumed:
        tracker.load_state_dict(before["tally"] | ({"scores": []} if is_new_task else {}))
    if not resolved.most_actors:
        copies = int(experiment.actors.count) * resolved.setup.copies
        tracker.cover(experiment.algorithm.scored_envs(copies))
    with ExitStack() as stack:
        url = stack.enter_context(serve_metrics(experiment.metrics, tracker))
        signals, controls = stack.enter_context(StopSignals()), Controls(folder.path)
        mirror = None
        if experiment.checkpoint.mirror:
            mirror = Mirror(url_of(experiment.checkpoint.mirror, folder), folder, run["id"])
            stack.callback(lambda: mirror.close(is_urgent=bool(signals.received)))

        def is_interrupted() -> bool:
            return controls.should_stop() or bool(signals.received)

        def should_stop() -> bool:
            return is_interrupted() or bool(limit_reached(experiment.stop, tracker))

        def should_stop_update() -> bool:
            return is_interrupted() or is_out_of_time(experiment.stop, tracker)

        # A run that is over already needs no Ray.
        was_over = bool(resumed) and should_stop()
        host = None if should_stop() else _open_cluster(experiment, stack)
        signals.install()  # Ray has put in a SIGTERM handler of its own.
        replay = None
        if experiment.replay:
            replay = RunReplay(resolved, folder.replay, host, stack, should_stop)
            replay.begin(before.get("replay"), tracker)
        access = replay.access if replay else None
        pool, nodes = _open_pool(
            resolved, access, run["resumes"], tracker, should_stop, host, stack
        )
        stack.enter_context(compute_threads(int(experiment.learner.threads)))
        if experiment.learner.device != "cpu":
            stack.enter_context(torch.cuda.device(experiment.learner.device))
        algorithm = find_algorithm(experiment.algorithm.name)
        tracker.steps_in_progress = pool.steps_in_progress
        setup = replace(pool.setup, should_stop=should_stop_update)
        learner = stack.enter_context(closing(algorithm.learner(setup, experiment.learner.device)))
        if resumed:
            learner.policy.load_state_dict(resumed.weights)
            learner.load_state_dict(resumed.learner)
        else:
            learner.policy.load_state_dict(initial_weights, strict=False)

        # Nothing is written until here, so bad input leaves the folder as it was.
        state = "failed"

        def write_final_status(_: object, error: BaseException | None, __: object) -> None:
            cause = error and credentials.hide(_summary(error))
            with suppress(RunError):
                folder.write_status(state, None, error=cause and cause[:500], task=_digest(task))

        def keep_count(count: int) -> None:
            run["config"]["actors"] |= {"count": count, "max": None}
            run["machine_keys"] = [key for key in run["machine_keys"] if key != "actors.count"]
            folder.write_config(run["config"])

        folder.copied.unlink(missing_ok=True)
        folder.write_config(run["config"])
        if is_new_task and (kept := folder.set_best_aside(tracker.env_steps)):
            log.info("The env has changed, so the score starts afresh. The old best is %s.", kept)
        folder.write_status("running", url, task=_digest(task))
        stack.push(write_final_status)
        saved_s = before["tally"]["seconds"] if resumed else None
        reporter = Reporter(folder, experiment.metrics, tracker, show, saved_s)
        stack.callback(reporter.close)
        saver = Saver(
            folder, experiment.checkpoint, run,
            learner=learner, tracker=tracker, reporter=reporter, replay=replay, mirror=mirror,
        )  # fmt: skip
        stack.callback(saver.close)
        if is_new_task or not resumed:
            saver.save()  # So that the run can be resumed whenever it is killed.
        elif mirror:
            mirror.send(folder.checkpoints / before["file"], before.get("replay"))
        if not was_over:
            log.info("%s Run folder: %s", _describe(resolved, learner, replay), folder.path)
            scaler = Scaler(resolved, pool, nodes, tracker, controls, keep_count)
            try:
                run_loop(
                    learner, pool, scaler, tracker, reporter, saver,
                    stop=experiment.stop, is_interrupted=is_interrupted,
                )  # fmt: skip
            except BaseException:
                saver.save_after_failure()
                raise
            saver.save()
        limit, metrics = limit_reached(experiment.stop, tracker), tracker.snapshot()
        if limit and not (was_over or is_interrupted()):
            require_an_update(limit, tracker, resolved.first_update_steps)
        state = "stopped" if is_interrupted() else "finished"
    if state == "stopped" and signals.received:
        raise Interrupted(signals.received, folder.path)
    return Run(folder.path, limit or "troupe stop", metrics)


def _summary(error: BaseException) -> str:
    """Our errors end with their cause. Those of CUDA begin with it, and go on with hints."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return lines[-1 if isinstance(error, InputError | RunError) else 0]


def _task(config: Tree) -> Tree:
    """The settings on which the meaning of a score depends."""
    env = config["env"]
    keys = "id", "kwargs", "wrappers", "frame_stack", "action_mask", "backend"
    atari = env["atari"] and env["atari"] | {"life_loss": False}
    limit = config["algorithm"].get("max_episode_steps")
    return {"env": {key: env[key] for key in keys} | {"atari": atari}, "limit": limit}


def _digest(task: Tree) -> int:
    return zlib.crc32(json.dumps(task, sort_keys=True).encode())


def _has_changed(task: Tree, saved_config: Tree, folder: RunFolder) -> bool:
    """A checkpoint lacks the env's text arguments, so the status file has a digest of them."""
    with suppress(InputError):
        if folder.read_status().get("task", _digest(task)) != _digest(task):
            return True
    saved_config, _ = credentials.lift_passwords(saved_config)  # As `task` has them
    try:
        return credentials.restored(_task(saved_config), task) != task
    except InputError:
        return True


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
    tracker: Tracker,
    should_stop: Callable[[], bool],
    host: str | None,
    stack: ExitStack,
) -> tuple[Pool, Nodes | None]:
    experiment, setup = resolved.experiment, replace(resolved.setup, replay=replay)
    threads = max(1, int(experiment.actors.cpus if host else experiment.learner.threads))
    job = Job(find_algorithm(experiment.algorithm.name).actor, setup, threads, resumes)
    job = job.sharing(experiment.algorithm.shared(experiment.seed))
    if host is None:
        return stack.enter_context(closing(SerialPool(job, should_stop))), None
    from cluster.ray_backend.nodes import RayNodes
    from cluster.ray_backend.pool import RayPool

    pool = stack.enter_context(closing(RayPool(job, experiment, tracker)))
    return pool, RayNodes(resolved, pool, stack) if experiment.cluster.is_joined else None


def _describe(resolved: Resolved, learner: Learner, replay: RunReplay | None) -> str:
    experiment, actors = resolved.experiment, resolved.experiment.actors
    count = "as many actors as fit" if resolved.most_actors and not actors.max else actors.count
    images = "".join(
        " on images of {1}x{2} with {0} channels".format(*part.image)
        + (" (last axis)" if part.has_channels_last else "")
        for part in learner.policy.observations.parts
        if part.image
    )
    return (
        f"Training {experiment.algorithm.name} on {experiment.env.id} "
        f"with {experiment.network.name}{images}: {count} x {actors.envs} envs "
        f"({experiment.cluster.address}), "
        f"learner on {experiment.learner.device}.{f' {replay.description}' if replay else ''}"
    )
