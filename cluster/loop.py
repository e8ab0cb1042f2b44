"""The one training loop, for every algorithm and both pools."""

from collections.abc import Callable

from actors.timing import Stopwatch
from cluster.pool import Delivered, Lost, Pool, Ready, Stalled
from cluster.reporter import Reporter
from cluster.saving import Saver
from cluster.schema import StopSettings
from cluster.staffing import Staffing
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
    learner: Learner,
    pool: Pool,
    staffing: Staffing,
    tally: Tally,
    reporter: Reporter,
    saver: Saver,
    *,
    stop: StopSettings,
    should_stop: Callable[[], bool],
) -> None:
    roster, watch, figures = staffing.roster, Stopwatch(), None
    while not should_stop():
        for slot in staffing.adjust():
            learner.forget(slot)
        for slot, order in learner.orders(roster.alive):
            pool.send(slot, order)
            roster.ordered(slot)

        episodes = tally.episodes
        # After an update the next batch may be complete already, so do not wait for more.
        for event in pool.poll(_POLL_S if figures is None else 0.0, watch):
            match event:
                case Ready(slot, node):
                    roster.ready(slot, node)
                case Delivered(slot, packet):
                    roster.delivered(slot)
                    tally.env_steps += packet.steps
                    tally.add_time("actor", packet.seconds)
                    if learner.receive(slot, packet):
                        tally.add_episodes(packet)
                        reporter.log_episodes(slot, packet.episodes)
                    else:
                        tally.dropped_packets += 1
                case Stalled(slot, silent_s):
                    learner.forget(slot)
                    roster.stalled(slot, silent_s)
                case Lost(slot, failure) if not should_stop():  # A signal may have hit actors too.
                    learner.forget(slot)
                    roster.replace(slot, failure)
        staffing.count()
        if tally.episodes > episodes:
            saver.best.consider()
        if limit_reached(stop, tally) == "stop.return":
            return  # Keep the weights that earned the score.
        watch.lap("messages")

        if (figures := learner.update()) is not None:
            tally.figures = figures
            tally.updates, tally.trained_steps = learner.version, learner.trained_steps
        watch.lap("waiting" if figures is None else "learning")
        saver.save_if_due()
        watch.lap("checkpoint")
        tally.add_time("learner", watch.take())
