"""When a run has reached a limit, and what it says if it has learned nothing by then."""

from actors.errors import RunError
from cluster.config.schema import StopSettings
from cluster.metrics.tracker import Tracker


def has_enough_steps(stop: StopSettings, tracker: Tracker) -> bool:
    return stop.steps is not None and tracker.env_steps >= stop.steps


def is_out_of_time(stop: StopSettings, tracker: Tracker) -> bool:
    return stop.seconds is not None and tracker.seconds >= stop.seconds


def limit_reached(stop: StopSettings, tracker: Tracker) -> str | None:
    """The key of a limit at which the run should end now."""
    if stop.score is not None and tracker.has_reached(stop.score):
        return "stop.return"
    # The first batch is worth waiting for, if it has been ordered.
    if has_enough_steps(stop, tracker) and (tracker.updates or not tracker.open_orders):
        return "stop.steps"
    return "stop.seconds" if is_out_of_time(stop, tracker) else None


def require_an_update(limit: str, tracker: Tracker, first_update_steps: int | None) -> None:
    if tracker.updates or limit == "stop.return":
        return
    steps = tracker.env_steps + tracker.steps_in_progress()
    needed = f"about {first_update_steps:,} steps" if first_update_steps else "whole episodes"
    cause = f"that needs {needed}, and {steps:,} steps were taken"
    raise RunError(
        f"{limit} ended the run before its first update: "
        f"{cause if steps else 'start-up took all of the time'}. The policy is untrained. "
        f"Go on by troupe resume, with a higher {limit}."
    )
