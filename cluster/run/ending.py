"""When a run should end, and what it says if it has learned nothing by then."""

from dataclasses import dataclass

from actors.errors import RunError
from cluster.config.schema import StopSettings
from cluster.controls import Controls
from cluster.metrics.tracker import Tracker
from cluster.run.callbacks import Callbacks
from cluster.signals import StopSignals


@dataclass(frozen=True)
class Ending:
    stop: StopSettings
    tracker: Tracker
    controls: Controls
    signals: StopSignals
    callbacks: Callbacks

    def limit(self) -> str | None:
        """The key of a limit at which the run should end now, or "callback"."""
        stop, tracker = self.stop, self.tracker
        if stop.score is not None and tracker.has_reached(stop.score):
            return "stop.return"
        if self.callbacks.wants_stop:
            return "callback"
        if stop.updates is not None and tracker.updates >= stop.updates:
            return "stop.updates"
        # The first batch is worth waiting for, if it has been ordered.
        if self.has_enough_steps() and (tracker.updates or not tracker.open_orders):
            return "stop.steps"
        return "stop.seconds" if self._is_out_of_time() else None

    def has_enough_steps(self) -> bool:
        return self.stop.steps is not None and self.tracker.steps >= self.stop.steps

    def is_interrupted(self) -> bool:
        return self.controls.should_stop() or bool(self.signals.received)

    def should_stop(self) -> bool:
        return self.is_interrupted() or bool(self.limit())

    def cannot_wait(self) -> bool:
        """Whether even an update or an evaluation that is under way should be cut short."""
        return self.is_interrupted() or self._is_out_of_time()

    def require_an_update(self, first_update_steps: int | None) -> None:
        tracker, limit = self.tracker, self.limit()
        if tracker.updates or limit in (None, "stop.return", "callback") or self.is_interrupted():
            return
        steps = tracker.env_steps + tracker.steps_in_progress()
        needed = f"about {first_update_steps:,} steps" if first_update_steps else "whole episodes"
        cause = f"that needs {needed}, and {steps:,} steps were taken"
        raise RunError(
            f"{limit} ended the run before its first update: "
            f"{cause if steps else 'start-up took all of the time'}. The policy is untrained. "
            f"Go on by troupe resume, with a higher {limit}."
        )

    def _is_out_of_time(self) -> bool:
        return self.stop.seconds is not None and self.tracker.seconds >= self.stop.seconds
