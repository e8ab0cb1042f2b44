"""One command's worth of training: wiring the parts together, and taking them down again."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

import torch

from actors.envs.vec_env import is_batched
from actors.errors import InputError, RunError
from actors.process import compute_threads
from cluster import credentials
from cluster.config.schema import Resolved
from cluster.controls import Controls
from cluster.metrics.experiment_trackers import ExperimentTrackers
from cluster.metrics.prometheus import serve_metrics
from cluster.metrics.reporter import Reporter
from cluster.metrics.tracker import Snapshot, Tracker
from cluster.pool.scaling import Scaler
from cluster.run.backends import (
    open_cluster,
    open_followers,
    open_pool_of,
    training_options,
    watch_nodes,
)
from cluster.run.callbacks import Callback, Callbacks
from cluster.run.ending import Ending
from cluster.run.evaluation.scoring import Evaluation
from cluster.run.loop import run_loop
from cluster.run.mirror import Mirror, url_of
from cluster.run.replay import RunReplay
from cluster.run.result import Run
from cluster.run.saving import Saver
from cluster.run.task import digest, has_changed, task_of
from cluster.run.team import Team
from cluster.run_folder import RunFolder
from cluster.signals import Interrupted, StopSignals
from learner.checkpoints import Checkpoint, State
from learner.protocol import Learner

log = logging.getLogger("troupe")


def run_training(
    resolved: Resolved,
    folder: RunFolder,
    resumed: Checkpoint | None,
    initial_weights: State,
    started: float,
    show: Callable[[Snapshot], None],
    functions: Sequence[Callback],
) -> Run:
    """Train until a limit or a signal, and save. The caller holds the folder's lock."""
    experiment = resolved.experiment
    tracker = Tracker(started)
    tracker.is_self_play = bool(resolved.setup.source.opponents)
    before = resumed.run if resumed else {}
    run: State = {
        "id": before["id"] if resumed else uuid.uuid4().hex,
        "config": resolved.config | {"out": str(folder.path)},
        "machine_keys": resolved.machine_keys,
        "resumes": before.get("resumes", -1) + 1,
    }
    task = task_of(run["config"])
    is_new_task = bool(resumed) and has_changed(task, before["config"], folder)
    if resumed:
        afresh: State = {"scores": [], "evaluation": None, "confirmed": None, "confirmations": 0}
        tracker.load_state_dict(before["tally"] | (afresh if is_new_task else {}))
    tracker.is_evaluated = experiment.eval.episodes != 0
    if experiment.eval.mode != "auto":
        tracker.mode = experiment.eval.mode
    callbacks = Callbacks(functions, experiment, tracker, before.get("env_attributes", "{}"))
    callbacks.has_no_attributes = is_batched(resolved.setup.source)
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
        ending = Ending(experiment.stop, tracker, controls, signals, callbacks)
        should_stop = ending.should_stop

        # A run that is over already needs no Ray.
        was_over, limit = bool(resumed) and should_stop(), ending.limit()
        host = None if should_stop() else open_cluster(experiment, stack)
        signals.install()  # Ray has put in a SIGTERM handler of its own.
        replay = None
        if experiment.replay:
            replay = RunReplay(resolved, folder.replay, host, stack, should_stop)
            replay.begin(before.get("replay"), tracker)
        algorithm = resolved.algorithm
        open_pool = partial(open_pool_of, experiment, run["resumes"], tracker, stack, host)
        setup = replace(resolved.setup, replay=replay.access if replay else None)
        setup = replace(setup, shared=experiment.algorithm.shared(experiment.seed))
        pool = open_pool(algorithm.actor, setup, should_stop, training_options(resolved))
        nodes = watch_nodes(resolved, pool, stack) if host else None
        followers = open_followers(experiment, algorithm, pool.setup, host, stack)
        pool.set_env_attributes(callbacks.env_attributes)
        callbacks.on_env_attributes = pool.set_env_attributes
        stack.enter_context(compute_threads(int(experiment.learner.threads)))
        if experiment.learner.device != "cpu":
            stack.enter_context(torch.cuda.device(experiment.learner.device))
        tracker.steps_in_progress = pool.steps_in_progress
        setup = replace(
            pool.setup,
            should_stop=ending.cannot_wait,
            log_league=lambda line: reporter.log("league", line),
        )
        learner = stack.enter_context(closing(algorithm.learner(setup, experiment.learner.device)))
        if resumed:
            learner.policy.load_state_dict(before["weights_in_training"] or resumed.weights)
            learner.load_state_dict(resumed.learner)
        else:
            learner.policy.load_state_dict(initial_weights, strict=False)

        # Nothing is written until here, so bad input leaves the folder as it was.
        state = "failed"

        def write_final_status(_: object, error: BaseException | None, __: object) -> None:
            cause = error and credentials.hide(_summary(error))
            with suppress(RunError):
                folder.write_status(state, None, error=cause and cause[:500], task=digest(task))

        def keep_count(count: int) -> None:
            run["config"]["actors"] |= {"count": count, "max": None}
            run["machine_keys"] = [key for key in run["machine_keys"] if key != "actors.count"]
            folder.write_config(run["config"])

        folder.copied.unlink(missing_ok=True)
        folder.write_config(run["config"])
        if is_new_task and (kept := folder.set_best_aside(tracker.steps)):
            log.info("The env has changed, so the score starts afresh. The old best is %s.", kept)
        folder.write_status("running", url, task=digest(task))
        stack.push(write_final_status)
        saved_s = before["tally"]["seconds"] if resumed else None
        trackers = ExperimentTrackers(
            [] if was_over else experiment.metrics.trackers, folder, run["id"],
            credentials.withheld(run["config"]), tracker.steps if resumed else None,
        )  # fmt: skip
        stack.callback(lambda: trackers.close(state))
        reporter = Reporter(
            folder, experiment.metrics, tracker, (trackers.write, show), saved_s, bool(setup.league)
        )
        stack.callback(reporter.close)
        saver = Saver(
            folder, experiment.checkpoint, run, learner=learner, tracker=tracker,
            reporter=reporter, replay=replay, mirror=mirror, callbacks=callbacks,
        )  # fmt: skip
        stack.callback(saver.close)

        def on_score(weights: State, line: Snapshot) -> None:
            reporter.log("evaluations", line)
            saver.consider_evaluation(weights, line)
            callbacks.call("evaluation")

        if is_new_task or not resumed:
            saver.save()  # So that the run can be resumed whenever it is killed.
        elif mirror:
            mirror.send(folder.checkpoints / before["file"], before.get("replay"))
        if not was_over:
            log.info("%s Run folder: %s", _describe(resolved, learner, replay), folder.path)
            scaler = Scaler(resolved, pool, nodes, tracker, controls, keep_count)
            evaluation = Evaluation(
                resolved, learner, scaler.supervisor, ending, open_pool, on_score
            )
            try:
                update = learner.update
                if followers:
                    team = Team(learner, followers, experiment.learner, tracker, ending.cannot_wait)
                    stack.callback(team.close)
                    if not experiment.cluster.is_joined:  # There they might take a learner's place.
                        scaler.adjust()  # So that the actors start meanwhile.
                    team.assemble()
                    update = team.update
                run_loop(
                    learner, update, pool, scaler, tracker, reporter, saver,
                    evaluation, callbacks, controls, ending,
                )  # fmt: skip
                limit = ending.limit()
                if tracker.updates:
                    evaluation.finish()
            except BaseException:
                saver.save_after_failure()
                raise
            saver.save()
            ending.require_an_update(resolved.first_update_steps)
            callbacks.call("checkpoint")
            callbacks.call("end")
        metrics = tracker.snapshot()
        state = "stopped" if ending.is_interrupted() else "finished"
    if state == "stopped" and signals.received:
        raise Interrupted(signals.received, folder.path)
    return Run(folder.path, limit or "troupe stop", metrics, tracker.evaluation)


def _summary(error: BaseException) -> str:
    """Our errors end with their cause. Those of CUDA begin with it, and go on with hints."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return lines[-1 if isinstance(error, InputError | RunError) else 0]


def _describe(resolved: Resolved, learner: Learner, replay: RunReplay | None) -> str:
    experiment, actors = resolved.experiment, resolved.experiment.actors
    count = "as many actors as fit" if resolved.most_actors and not actors.max else actors.count
    learners = experiment.learner.count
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
        f"{'learner' if learners == 1 else f'{learners} learners'} on {experiment.learner.device}."
        f"{f' {replay.description}' if replay else ''}"
    )
