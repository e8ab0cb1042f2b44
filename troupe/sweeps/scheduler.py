"""Training a sweep's runs, in this process or side by side in workers, and saying how it goes."""

import logging
import sys
import time
from collections import deque
from collections.abc import Collection
from contextlib import ExitStack
from multiprocessing.connection import wait

from cluster.run_folder import steps_of
from cluster.signals import Interrupted, StopSignals
from troupe.sweeps.results import Results
from troupe.sweeps.trial import Outcome, Trial
from troupe.sweeps.worker import Ended, Worker, pack

_POLL_S, _PROGRESS_S = 0.2, 15.0
log = logging.getLogger("troupe")


def train_all(trials: list[Trial], at_once: int, results: Results) -> None:
    """On a signal, every live run is saved before `Interrupted` is raised."""
    if not trials:
        return
    at_once = min(at_once, len(trials))
    if at_once > 1 and not _can_be_sent(trials):
        at_once = 1
    _say(f"{results.tally()} {len(trials)} to train, {at_once} at a time, in {trials[0].home}")
    if at_once > 1:
        return _side_by_side(deque(trials), at_once, results)
    for trial in trials:
        _end(trial, trial.train(), results)


def _can_be_sent(trials: list[Trial]) -> bool:
    try:
        for trial in {trial.point: trial for trial in trials}.values():
            pack(trial)
    except Exception as error:
        log.warning(
            "The runs train one at a time, since your objects cannot be sent to another process "
            "(%s). Let the env's factory build whatever it needs.", error,
        )  # fmt: skip
        return False
    return True


def _side_by_side(waiting: deque[Trial], at_once: int, results: Results) -> None:
    home, shown_at = waiting[0].home, time.monotonic()
    workers: dict[int, Worker] = {}
    live: dict[int, Trial] = {}
    warned: set[str] = set()
    with StopSignals() as signals, ExitStack() as stack:
        stack.callback(_close, workers.values())
        while live or (waiting and not signals.received):
            for slot in range(at_once):
                if slot not in live and waiting and not signals.received:
                    if slot not in workers:
                        workers[slot] = Worker(slot)
                    live[slot] = waiting.popleft()
                    workers[slot].send(live[slot])
            wait([workers[slot].connection for slot in live], _POLL_S)
            for slot, trial in list(live.items()):
                if signals.received:
                    workers[slot].stop()
                match message := workers[slot].receive():
                    case None:
                        pass
                    case Warning():
                        if str(message) not in warned:
                            warned.add(str(message))
                            log.warning("%s: %s", trial.name, message)
                    case Ended(status):
                        del live[slot], workers[slot]
                        if not signals.received:
                            cause = f"Its process ended with status {status}. See its log.txt."
                            _end(trial, cause, results)
                    case _:
                        _end(live.pop(slot), message, results)
            if time.monotonic() - shown_at > _PROGRESS_S:
                shown_at = time.monotonic()
                for trial in live.values():
                    _show_progress(trial)
    if signals.received:
        raise Interrupted(signals.received, home)


def _close(workers: Collection[Worker]) -> None:
    for worker in workers:  # So that they all save at once
        worker.stop()
    for worker in workers:
        worker.close()


def _end(trial: Trial, outcome: Outcome, results: Results) -> None:
    results.record(trial, outcome)
    results.save()
    if isinstance(outcome, str):
        log.warning("%s %s failed, and the sweep goes on: %s", results.tally(), trial.name, outcome)
    else:
        ending = f"{_state(outcome.score, outcome.metrics)}, ended by {outcome.stopped_by}"
        _say(f"{results.tally()} {trial.name}: {ending}")


def _show_progress(trial: Trial) -> None:
    for metrics in trial.folder.recent_metrics()[-1:]:
        score = metrics.get("eval_return_mean")
        _say(
            f"  {trial.name}: {_state(metrics['return_mean'] if score is None else score, metrics)}"
        )


def _state(score: float | None, metrics: dict) -> str:
    spent = f"{steps_of(metrics):,} steps and {metrics['seconds']:.0f} s"
    return f"score {'-' if score is None else f'{score:,.2f}'} after {spent}"


def _say(text: str) -> None:
    print(text, file=sys.stderr)
