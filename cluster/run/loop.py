"""The one training loop, for every algorithm and both pools."""

import time
from collections.abc import Callable

from actors.timing import Stopwatch
from cluster.controls import Controls
from cluster.metrics.reporter import Reporter
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Delivered, Lost, Pool, Ready, Stalled
from cluster.pool.scaling import Scaler
from cluster.run.callbacks import Callbacks
from cluster.run.ending import Ending
from cluster.run.evaluation.scoring import Evaluation
from cluster.run.saving import Saver
from learner.protocol import Learner, Metrics

_POLL_S = _LONG_UPDATE_S = 0.1


def run_loop(
    learner: Learner,
    update: Callable[[], Metrics | None],
    pool: Pool,
    scaler: Scaler,
    tracker: Tracker,
    reporter: Reporter,
    saver: Saver,
    evaluation: Evaluation,
    callbacks: Callbacks,
    controls: Controls,
    ending: Ending,
) -> None:
    """`update` is the learner's own, or one that it makes together with others."""
    supervisor, watch, metrics = scaler.supervisor, Stopwatch(), None
    update_s = 0.0

    def send_orders() -> None:
        for slot, order in () if ending.has_enough_steps() else learner.orders(supervisor.alive):
            pool.send(slot, order)
            supervisor.ordered(slot)

    while not ending.should_stop():
        for slot in scaler.adjust():
            learner.forget(slot)
        send_orders()

        episodes = tracker.episodes
        # After an update the next batch may be complete already, so do not wait for more.
        for event in pool.poll(_POLL_S if metrics is None else 0.0, watch):
            match event:
                case Ready(slot, node):
                    supervisor.ready(slot, node)
                case Delivered(slot, packet):
                    supervisor.delivered(slot)
                    tracker.env_steps += packet.steps
                    tracker.add_time("actor", packet.seconds)
                    if learner.receive(slot, packet):
                        tracker.add_episodes(packet)
                        reporter.log_episodes(slot, packet.episodes)
                    else:
                        tracker.dropped_packets += 1
                case Stalled(slot, silent_s):
                    learner.forget(slot)
                    supervisor.stalled(slot, silent_s)
                case Lost() if ending.is_interrupted():
                    pass  # A signal may have hit the actors too.
                case Lost(slot, failure):
                    learner.forget(slot)
                    is_over = ending.limit()
                    (supervisor.lost_at_the_end if is_over else supervisor.replace)(slot, failure)
        scaler.count()
        if tracker.episodes > episodes:
            saver.consider_training_score()
        if ending.limit() == "stop.return":
            return  # Keep the weights that earned the score.
        if pool.is_concurrent and update_s > _LONG_UPDATE_S:
            send_orders()  # Or the actors that have just answered would run dry during it.
        watch.lap("messages")

        started = time.perf_counter()
        if (metrics := update()) is not None:
            update_s = time.perf_counter() - started
            tracker.metrics = tracker.metrics | metrics
            tracker.updates, tracker.trained_steps = learner.version, learner.trained_steps
        watch.lap("waiting" if metrics is None else "learning")
        if metrics is not None:
            callbacks.call("metrics")
        evaluation.advance()
        watch.lap("evaluation")
        if controls.wants_policy:
            controls.wants_policy = False
            saver.show_policy()
        saver.save_if_due()
        watch.lap("checkpoint")
        tracker.add_time("learner", watch.take())
