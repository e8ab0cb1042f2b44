"""Taking checkpoints. Training pauses only for the copy; a thread writes it, and the replay."""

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
from cluster.metrics.tracker import Tracker
from cluster.run.best import Best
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
    ) -> None:
        """`run` is what every checkpoint says of the run, beside its tracker and replay."""
        self.best = Best(folder.best, learner.policy, tracker)
        self._folder, self._settings, self._run = folder, settings, run
        self._learner, self._tracker, self._reporter = learner, tracker, reporter
        self._replay, self._mirror = replay, mirror
        self._thread = ThreadPoolExecutor(1, "troupe-saver")
        self._writing: Future[None] | None = None
        # A GPU that has failed gives nothing back, so a recent copy waits on the host.
        self._reserve: Checkpoint | None = None
        self._reserve_due_at = math.inf if learner.policy.flat.is_cpu else 0.0
        self.close = self._thread.shutdown

    def save_if_due(self) -> None:
        """Raises if the last one could not be written."""
        if self._writing and not self._writing.done():
            return
        self._finish()
        if time.monotonic() - self._tracker.saved_at >= self._settings.every_s:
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

    def _copy(self) -> Checkpoint:
        self._reporter.report()
        policy, run = self._learner.policy, self._run | {"tally": self._tracker.state_dict()}
        run["config"] = credentials.withheld(run["config"])
        weights, *rest = map(detached, (policy.weights_to_keep(), self._learner.state_dict(), run))
        if not all(weights[name].isfinite().all() for name, _ in policy.named_parameters()):
            raise RunError("The weights are no longer finite. Earlier checkpoints are whole.")
        return Checkpoint(policy.spec, weights, *rest)

    def _begin(self, checkpoint: Checkpoint) -> None:
        self._reserve, best = None, self.best.take_unsaved(checkpoint)
        self._writing = self._thread.submit(self._write, checkpoint, best)

    def _finish(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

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
