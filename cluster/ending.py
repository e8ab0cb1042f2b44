"""When a run has reached a limit, and what it says if it has learned nothing by then."""

from actors.errors import RunError
from cluster.schema import StopSettings
from cluster.tally import Tally


def has_enough_steps(stop: StopSettings, tally: Tally) -> bool:
    return stop.steps is not None and tally.env_steps >= stop.steps


def is_out_of_time(stop: StopSettings, tally: Tally) -> bool:
    return stop.seconds is not None and tally.seconds >= stop.seconds


def limit_reached(stop: StopSettings, tally: Tally) -> str | None:
    """The key of a limit at which the run should end now."""
    if stop.score is not None and tally.has_reached(stop.score):
        return "stop.return"
    # The first batch is worth waiting for, if it has been ordered.
    if has_enough_steps(stop, tally) and (tally.updates or not tally.open_orders):
        return "stop.steps"
    return "stop.seconds" if is_out_of_time(stop, tally) else None


def require_an_update(limit: str, tally: Tally, first_update_steps: int | None) -> None:
    if tally.updates or limit == "stop.return":
        return
    steps = tally.env_steps + tally.steps_in_progress()
    needed = f"about {first_update_steps:,} steps" if first_update_steps else "whole episodes"
    cause = f"that needs {needed}, and {steps:,} steps were taken"
    raise RunError(
        f"{limit} ended the run before its first update: "
        f"{cause if steps else 'start-up took all of the time'}. The policy is untrained. "
        f"Go on by troupe resume, with a higher {limit}."
    )
