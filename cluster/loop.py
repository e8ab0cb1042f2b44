"""The one training loop, for every algorithm and both pools."""

from collections.abc import Callable

from actors.timing import Stopwatch
from cluster.ending import has_enough_steps, limit_reached
from cluster.pool import Delivered, Lost, Pool, Ready, Stalled
from cluster.reporter import Reporter
from cluster.saving import Saver
from cluster.schema import StopSettings
from cluster.staffing import Staffing
from cluster.tally import Tally
from learner.protocol import Learner

_POLL_S = 0.1


def run_loop(
    learner: Learner,
    pool: Pool,
    staffing: Staffing,
    tally: Tally,
    reporter: Reporter,
    saver: Saver,
    *,
    stop: StopSettings,
    is_interrupted: Callable[[], bool],
) -> None:
    roster, watch, figures = staffing.roster, Stopwatch(), None
    while not (is_interrupted() or limit_reached(stop, tally)):
        for slot in staffing.adjust():
            learner.forget(slot)
        for slot, order in () if has_enough_steps(stop, tally) else learner.orders(roster.alive):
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
                case Lost() if is_interrupted():
                    pass  # A signal may have hit the actors too.
                case Lost(slot, failure):
                    learner.forget(slot)
                    is_over = limit_reached(stop, tally)
                    (roster.lost_at_the_end if is_over else roster.replace)(slot, failure)
        staffing.count()
        if tally.episodes > episodes:
            saver.best.consider()
        if limit_reached(stop, tally) == "stop.return":
            return  # Keep the weights that earned the score.
        watch.lap("messages")

        if (figures := learner.update()) is not None:
            tally.figures = tally.figures | figures
            tally.updates, tally.trained_steps = learner.version, learner.trained_steps
        watch.lap("waiting" if figures is None else "learning")
        saver.save_if_due()
        watch.lap("checkpoint")
        tally.add_time("learner", watch.take())
