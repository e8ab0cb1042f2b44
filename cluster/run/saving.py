"""Taking checkpoints. Training pauses only for the copy; a thread writes it, and the replay."""

import json
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from actors.errors import RunError
from cluster import credentials
from cluster.config.schema import CheckpointSettings
from cluster.metrics.reporter import Reporter
from cluster.metrics.tracker import Snapshot, Tracker
from cluster.run.best import Best
from cluster.run.callbacks import Callbacks
from cluster.run.mirror import Mirror
from cluster.run.replay import RunReplay
from cluster.run_folder import RunFolder
from learner import checkpoints
from learner.checkpoints import Checkpoint, State, detached
from learner.protocol import Learner

_RESERVE_EVERY_S = 10.0
log = logging.getLogger("troupe")


class Saver:
    def __init__(
        self,
        folder: RunFolder,
        settings: CheckpointSettings,
        run: State,
        *,
        learner: Learner,
        tracker: Tracker,
        reporter: Reporter,
        replay: RunReplay | None,
        mirror: Mirror | None,
        callbacks: Callbacks,
    ) -> None:
        """`run` is what every checkpoint says of the run, beside its tracker and replay."""
        self._best, self._callbacks = Best(folder.best), callbacks
        self._folder, self._settings, self._run = folder, settings, run
        self._confirmed: Checkpoint | None = None  # The weights that reached stop.return
        self._saved_steps = tracker.steps
        self._learner, self._tracker, self._reporter = learner, tracker, reporter
        self._replay, self._mirror = replay, mirror
        self._thread = ThreadPoolExecutor(1, "troupe-saver")
        self._writing: Future[None] | None = None
        # A GPU that has failed gives nothing back, so a recent copy waits on the host.
        self._reserve: Checkpoint | None = None
        self._reserve_due_at = math.inf if learner.policy.flat.is_cpu else 0.0
        self.close = self._thread.shutdown

    def consider_training_score(self) -> None:
        """Without evaluation, the best goes by `return_mean`, once that covers its full window."""
        score = None if self._tracker.is_evaluated else self._tracker.full_score
        if score is not None and self._best.is_beaten_by(score):
            self._best.hold(self._policy_alone(self._weights(), self._tracker.steps, score))

    def consider_evaluation(self, weights: State, line: Snapshot) -> None:
        scored = self._policy_alone(weights, line["env_steps"], line["mean"])
        if self._tracker.confirmed is not None:
            self._confirmed = scored
        if self._confirmed or self._best.is_beaten_by(line["mean"]):
            self._best.hold(scored)

    def show_policy(self) -> None:
        """Write the present weights for `troupe eval`, which says so if they do not come."""
        policy = self._policy_alone(self._weights(), self._tracker.steps, None)
        policy.run["config"] = credentials.withheld(self._run["config"])
        self._thread.submit(checkpoints.write, self._folder.current, policy)

    def save_if_due(self) -> None:
        """Raises if the last one could not be written."""
        tracker, every = self._tracker, self._settings.every_steps
        is_at_step = every and tracker.steps // every > self._saved_steps // every
        if self._writing and not (self._writing.done() or is_at_step):
            return
        if self._finish():
            self._callbacks.call("checkpoint")
        if is_at_step or time.monotonic() - tracker.saved_at >= self._settings.every_s:
            self._begin(self._copy())
        elif time.monotonic() >= self._reserve_due_at:
            self._reserve, self._reserve_due_at = self._copy(), time.monotonic() + _RESERVE_EVERY_S

    def save(self) -> None:
        with suppress(RunError):  # This one takes the place of the last, if that has failed.
            self._finish()
        self._begin(self._copy())
        self._finish()

    def save_after_failure(self) -> None:
        """Save the last good state. It raises nothing, which would hide the failure itself."""
        try:
            try:
                self.save()
            except Exception:
                if not self._reserve:
                    raise
                self._begin(self._reserve)
                self._finish()
        except Exception as error:
            log.warning("The newest state could not be saved. %s", error)

    def _weights(self) -> State:
        return detached(self._learner.policy.weights_to_keep())

    def _policy_alone(self, weights: State, env_steps: int, score: float | None) -> Checkpoint:
        run = {"score": score, "env_steps": env_steps, "mode": self._tracker.mode}
        return Checkpoint(self._learner.policy.spec, weights, {}, run)

    def _copy(self) -> Checkpoint:
        self._reporter.report()
        weights, parameters = self._weights(), self._learner.policy.named_parameters()
        if not all(weights[name].isfinite().all() for name, _ in parameters):
            raise RunError("The weights are no longer finite. Earlier checkpoints are whole.")
        # Training has gone on beside the confirmation. A resume keeps that work.
        left = self._confirmed or self._policy_alone(weights, self._tracker.steps, None)
        run = (
            self._run
            | left.run
            | {
                "config": credentials.withheld(self._run["config"]),
                "tally": self._tracker.state_dict(),
                "env_attributes": json.dumps(self._callbacks.env_attributes),
                "weights_in_training": weights if self._confirmed else None,
            }
        )
        return replace(left, learner=detached(self._learner.state_dict()), run=detached(run))

    def _begin(self, checkpoint: Checkpoint) -> None:
        self._reserve, best = None, self._best.take_unsaved(checkpoint)
        self._saved_steps = self._tracker.steps
        self._writing = self._thread.submit(self._write, checkpoint, best)

    def _finish(self) -> bool:
        """Wait for the checkpoint that is being written, and say if there was one."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
        return writing is not None

    def _write(self, checkpoint: Checkpoint, best: Checkpoint | None) -> None:
        folder, run = self._folder, checkpoint.run
        run["replay"] = self._replay and self._replay.save()
        path = checkpoints.save(folder.checkpoints, checkpoint, self._settings.keep)
        self._tracker.saved_at = time.monotonic()
        if best:
            checkpoints.write(folder.best, replace(best, run=best.run | {"config": run["config"]}))
        if self._replay:
            self._replay.prune(
                [run["replay"] for run in checkpoints.run_states(folder.checkpoints)]
            )
        if self._mirror:
            self._mirror.send(path, run["replay"])
