"""Keeping a run's one evaluator alive, in a pool of its own."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from actors.envs.attributes import EnvAttributes
from actors.seeds import own_globals
from actors.timing import Stopwatch
from cluster.config.schema import Resolved
from cluster.controls import MAX_ACTORS
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Delivered, Failure, Lost, Pool, Ready
from cluster.pool.supervisor import Supervisor
from learner.protocol import Order, Packet, Setup

_FAILURES_IN_A_ROW = 3
_PLACEMENT_S, _NEW_NODE_S = 20.0, 600.0
log = logging.getLogger("troupe")


class NoEvaluator(Exception):
    """None can be kept alive. The text is the cause."""


class EvaluatorPool:
    """It has one order at a time, which outlasts the evaluators that are lost over it."""

    def __init__(
        self,
        resolved: Resolved,
        actors: Supervisor,
        tracker: Tracker,
        open_pool: Callable[[Setup[Any]], Pool],
    ) -> None:
        self._resolved, self._experiment = resolved, (experiment := resolved.experiment)
        self._actors, self._tracker, self._open_pool = actors, tracker, open_pool
        self.is_serial, self._slot = experiment.cluster.address == "serial", MAX_ACTORS
        if experiment.env.index_kwarg and tracker.is_evaluated:
            # Indices often turn into ports, so they follow the actors' without a gap.
            self._slot = actors.reserved = int(experiment.actors.count)
        self.has_actors = resolved.plan.copies > 0
        self._order: Order | None = None
        self._started_at: float | None = None
        self._is_ready, self._node = False, ""
        self._lives = self._failures = self._turns = 0

    @cached_property
    def _pool(self) -> Pool:
        source = self._resolved.eval_source or self._resolved.setup.source
        source = replace(source, spare=[], attributes=EnvAttributes())
        return self._open_pool(replace(self._resolved.setup, source=source))

    def start(self) -> None:
        """Beside some actor, since that is where the env is known to run."""
        nodes = self._actors.nodes() if self.has_actors else {self._place_without_actors()}
        if self._started_at is None and nodes:
            self._node = min(nodes, key=self._pool.home.__eq__)  # A worker, if there is one
            self._pool.start(self._slot, self._lives, self._node)
            self._started_at, self._lives = time.monotonic(), self._lives + 1

    def send(self, order: Order) -> None:
        self._order = order
        if self._started_at and (nodes := self._actors.nodes()) and self._node not in nodes:
            self.retire()  # Or it would keep an idle node from being ended.
        if self._is_ready:
            self._pool.send(self._slot, order)

    def cancel(self) -> None:
        if self._order and self._is_ready:
            self._pool.cancel(self._slot)
        self._order = None

    def poll(self, timeout_s: float) -> Packet | None:
        self.start()
        if self._started_at is None:
            if timeout_s:  # The run has ended, so none will come.
                raise NoEvaluator("no actor is left to show on which node the env runs")
            return None
        with self._generators():
            events = self._pool.poll(timeout_s, Stopwatch())
        for event in events:
            match event:
                case Ready():
                    self._is_ready = True
                    if self._order:
                        self.send(self._order)
                case Delivered(_, packet):
                    self._order, self._failures = None, 0
                    return packet
                case Lost(_, failure):
                    self._lose(failure)
        if self._started_at and time.monotonic() - self._started_at > _PLACEMENT_S:
            self._require_place()
        return None

    def retire(self) -> None:
        if self._started_at:
            self._pool.retire(self._slot)
        self._started_at, self._is_ready = None, False

    def _place_without_actors(self) -> str:
        """The learner's node, where it reserves no CPU; or any with what the env needs."""
        actors, is_here = self._experiment.actors, self._resolved.setup.source.registration
        return self._pool.home if is_here and not (actors.gpus or actors.resources) else ""

    def _require_place(self) -> None:
        if not self._pool.unplaced():
            return
        actors, is_joined = self._experiment.actors, self._experiment.cluster.is_joined
        if actors.gpus or (is_joined and (actors.memory_gb or actors.resources)):
            raise NoEvaluator("the actors leave it none of the GPUs, memory or resources it needs")
        if self.has_actors and self._node not in self._actors.nodes():
            self.retire()
        elif not self._node and time.monotonic() - (self._started_at or 0) > _NEW_NODE_S:
            raise NoEvaluator("no node has room for it")

    def _lose(self, failure: Failure) -> None:
        cause, was_ready = failure.cause.strip().splitlines()[-1], self._is_ready
        self._started_at, self._is_ready = None, False
        self._failures += not failure.lost_node
        if failure.is_input_error or self._failures >= _FAILURES_IN_A_ROW:
            raise NoEvaluator(cause)
        if was_ready:
            log.warning("The evaluator failed, and is being replaced:\n%s", failure.cause.strip())
            self._tracker.actor_restarts += 1

    def _generators(self) -> AbstractContextManager[None]:
        """Evaluating in turn must not change what training draws from the global generators."""
        if not self.is_serial:
            return nullcontext()
        self._turns += 1
        return own_globals(self._experiment.seed, self._tracker.steps, self._turns)
