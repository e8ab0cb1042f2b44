"""The one training loop, for every algorithm and both pools."""

import time
from collections.abc import Callable

from cluster.pool import Delivered, Lost, Pool, Ready
from cluster.reporter import Reporter
from cluster.roster import Roster
from cluster.schema import Experiment, StopSettings
from cluster.tally import Tally
from learner.protocol import Learner

_POLL_S = 0.1


def limit_reached(stop: StopSettings, tally: Tally) -> str | None:
    """The key of a limit at which the run should end now."""
    if stop.score is not None and tally.has_reached(stop.score):
        return "stop.return"
    if stop.steps is not None and tally.env_steps >= stop.steps:
        return "stop.steps"
    if stop.seconds is not None and tally.seconds >= stop.seconds:
        return "stop.seconds"
    return None


def run_loop(
    experiment: Experiment,
    learner: Learner,
    pool: Pool,
    tally: Tally,
    reporter: Reporter,
    *,
    should_stop: Callable[[], bool],
    on_score: Callable[[], None],
    save: Callable[[], None],
) -> None:
    roster = Roster(pool, int(experiment.actors.count))
    saved_at, figures = time.monotonic(), None
    while not should_stop():
        for slot, order in learner.orders(roster.alive):
            pool.send(slot, order)

        episodes = tally.episodes
        # After an update the next batch may be complete already, so do not wait for more.
        for event in pool.poll(_POLL_S if figures is None else 0.0):
            match event:
                case Ready(slot):
                    roster.ready(slot)
                case Delivered(slot, packet):
                    roster.delivered(slot)
                    tally.env_steps += packet.steps
                    if learner.receive(slot, packet):
                        tally.add_episodes(packet)
                        reporter.log_episodes(slot, packet.episodes)
                case Lost(slot, failure) if not should_stop():  # A signal may have hit actors too.
                    learner.forget(slot)
                    roster.replace(slot, failure)
                    tally.actor_restarts += 1
        tally.actors = len(roster.alive)
        if tally.episodes > episodes:
            on_score()
        if limit_reached(experiment.stop, tally) == "stop.return":
            return  # Keep the weights that earned the score.

        if (figures := learner.update()) is not None:
            tally.figures = figures
            tally.updates, tally.trained_steps = learner.version, learner.trained_steps
        if time.monotonic() - saved_at >= experiment.checkpoint.every_s:
            save()
            saved_at = time.monotonic()
