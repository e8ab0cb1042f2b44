"""Scoring the weights that a run would save, while it trains and when it ends."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.errors import RunError
from cluster.config.schema import Resolved
from cluster.metrics.tracker import Snapshot
from cluster.pool.protocol import Pool
from cluster.pool.supervisor import Supervisor
from cluster.run.ending import Ending
from cluster.run.evaluation.assessment import Procedure, confirm, score_in_better_mode
from cluster.run.evaluation.budget import EvaluationBudget
from cluster.run.evaluation.evaluator import Assignment, Evaluator
from cluster.run.evaluation.pool import EvaluatorPool, NoEvaluator
from learner.checkpoints import State, detached
from learner.protocol import Learner, Order, Params, Setup
from replay_server.limits import cpu_count

_POLL_EVERY_S, _WAIT_S = 0.02, 0.1
_SEARCHING_OPPONENT_COST = 0.02  # In place of the plan's step_cost, if training does not search
type OpenPool = Callable[[Any, Setup[Any], Callable[[], bool]], Pool]
log = logging.getLogger("troupe")


@dataclass
class _Candidate:
    weights: State
    params: Params
    env_steps: int
    most_steps: float
    procedure: Procedure[tuple[Mode, NDArray, bool]]


class Evaluation:
    """On Ray it goes on beside training. A serial run waits for it."""

    def __init__(
        self,
        resolved: Resolved,
        learner: Learner,
        actors: Supervisor,
        ending: Ending,
        open_pool: OpenPool,
        on_score: Callable[[State, Snapshot], None],
    ) -> None:
        """`on_score` gets the weights of each evaluation, and its line for the log."""
        self._experiment = experiment = resolved.experiment
        self._settings, self._target = experiment.eval, experiment.stop.score
        self._learner, self._ending, self._tracker = learner, ending, ending.tracker
        self._is_cut_short = ending.cannot_wait
        self._evaluator = EvaluatorPool(
            resolved,
            actors,
            ending.tracker,
            lambda setup: open_pool(Evaluator, setup, lambda: self._is_cut_short()),
        )
        max_length = (resolved.eval_source or resolved.setup.source).max_length
        cores, step_cost = (
            None if self._evaluator.is_serial else self._cores,
            resolved.plan.step_cost,
        )
        searches = any(name != "random" for name in resolved.setup.source.opponents)
        if searches and not any(resolved.setup.spec.search.values()):
            step_cost = _SEARCHING_OPPONENT_COST
        searches |= bool(resolved.setup.spec.search)
        self._budget = EvaluationBudget(
            self._settings, self._target, ending.tracker, max_length, step_cost, cores, searches
        )
        self._on_score = on_score
        self._candidate: _Candidate | None = None
        self._version: int | None = None  # Of the last weights taken
        self._polled_at, self._has_started = 0.0, False
        # What a resumed run has stored holds only for the weights as they were.
        self._tracker.confirmed = None
        if not self._tracker.is_evaluated:
            self._tracker.evaluation = None

    def advance(self) -> None:
        """Take up the present weights if that is due, and see to the evaluation under way."""
        tracker, is_serial = self._tracker, self._evaluator.is_serial
        is_at_work = tracker.actors or not self._evaluator.has_actors
        if not (tracker.is_evaluated and tracker.updates and is_at_work):
            return
        if not self._has_started:
            self._has_started = True
            self._budget.training_starts()
        is_new = self._candidate is None and self._version != self._learner.version
        if is_new and self._budget.is_due() and not self._ending.should_stop():
            self._begin(*self._budget.begin(), may_confirm=True)
        if is_serial:
            self._wait()
        elif time.monotonic() - self._polled_at >= _POLL_EVERY_S:
            self._polled_at = time.monotonic()
            self._poll(0.0)

    def finish(self) -> None:
        """Score the weights that the run leaves, unless they have their score."""
        tracker, last = self._tracker, self._tracker.evaluation
        self._is_cut_short = self._ending.is_interrupted
        if not tracker.is_evaluated or tracker.confirmed is not None or self._is_cut_short():
            return
        is_taken = self._version == self._learner.version
        if last and is_taken and last["env_steps"] == tracker.steps and not self._candidate:
            return
        self._evaluator.cancel()
        self._candidate, (episodes, most_steps) = None, self._budget.closing()
        if episodes:
            self._begin(episodes, most_steps, may_confirm=False)
            self._wait()
        if tracker.is_evaluated and tracker.evaluation is last and not self._is_cut_short():
            log.warning(
                "The last weights have no evaluation, since its episodes are too long for so short "
                "a run. The score rests on %s. troupe eval scores the saved policy.",
                "earlier weights" if last else "training episodes",
            )

    def _begin(self, episodes: int, most_steps: float, may_confirm: bool) -> None:
        self._version = self._learner.version
        weights = detached(self._learner.policy.weights_to_keep())
        params = Params(self._version, {name: each.numpy() for name, each in weights.items()})
        procedure = self._assess(episodes, may_confirm)
        self._candidate = _Candidate(weights, params, self._tracker.steps, most_steps, procedure)
        self._send(self._candidate, next(procedure))

    def _assess(self, episodes: int, may_confirm: bool) -> Procedure[tuple[Mode, NDArray, bool]]:
        tracker, mode = self._tracker, self._settings.mode
        if mode == "auto" and self._learner.policy.is_stochastic:
            mode, returns = yield from score_in_better_mode(episodes, self._enough(), tracker.mode)
        else:
            mode = "greedy" if mode == "auto" else mode
            returns = yield mode, episodes
        if not may_confirm or self._target is None or mean(returns.tolist()) < self._target:
            return mode, returns, False
        # The episodes so far were picked for their luck, so only fresh ones count.
        assert self._candidate
        self._candidate.most_steps = math.inf
        tracker.confirmations += 1
        is_confirmed, returns = yield from confirm(
            mode, self._budget.confirming(), self._target, tracker.confirmations
        )
        return mode, returns, is_confirmed

    def _enough(self) -> float:
        """The greedy score that makes it needless to try sampling, which is how training plays."""
        training, env = self._tracker.return_mean, self._experiment.env
        is_comparable = self._tracker.mode == "greedy" and self._settings.env.over(env) == env
        if training is None or not is_comparable:
            training = math.inf
        return min(training, math.inf if self._target is None else self._target)

    def _send(self, candidate: _Candidate, request: tuple[Mode, int]) -> None:
        self._evaluator.send(Order(candidate.params, Assignment(*request, candidate.most_steps)))

    def _wait(self) -> None:
        while self._candidate and not self._is_cut_short():
            self._poll(_WAIT_S)

    def _poll(self, timeout_s: float) -> None:
        try:
            packet = self._evaluator.poll(timeout_s)
        except NoEvaluator as cause:
            return self._give_up(str(cause))
        if packet is None or (candidate := self._candidate) is None:
            return
        self._budget.spent(packet)
        if not packet.episodes:
            self._candidate = None
            return
        try:
            returns = np.array([episode.score for episode in packet.episodes])
            return self._send(candidate, candidate.procedure.send(returns))
        except StopIteration as end:
            mode, returns, is_confirmed = end.value
        tracker, self._candidate = self._tracker, None
        tracker.mode, tracker.confirmed = mode, self._target if is_confirmed else None
        tracker.evaluation = {
            "env_steps": candidate.env_steps,
            "seconds": round(tracker.seconds, 3),
            "mode": mode,
            "episodes": len(returns),
            "mean": mean(returns.tolist()),
        }
        self._on_score(candidate.weights, tracker.evaluation)

    def _cores(self) -> int:
        busy = self._tracker.actors + int(self._experiment.learner.threads)
        return busy if self._experiment.cluster.is_joined else min(busy, cpu_count())

    def _give_up(self, cause: str) -> None:
        has_training_score = self._evaluator.has_actors and not self._tracker.is_self_play
        if self._target is not None and not has_training_score:
            raise RunError(f"In this run, stop.return needs the evaluator, which fails: {cause}")
        log.warning(
            "The run goes on without evaluation, so its score, stop.return and its best policy "
            "rest on training episodes. The evaluator cannot run: %s",
            cause,
        )
        self._evaluator.retire()
        self._tracker.is_evaluated, self._tracker.evaluation, self._candidate = False, None, None
