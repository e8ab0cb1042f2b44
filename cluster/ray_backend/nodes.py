"""A run's share of a Ray cluster, whose nodes come and go."""

import math
from contextlib import ExitStack

import ray

from cluster.config.schema import Resolved
from cluster.ray_backend import placement
from cluster.ray_backend.pool import RayPool


class RayNodes:
    def __init__(self, resolved: Resolved, pool: RayPool, stack: ExitStack) -> None:
        experiment, self._pool = resolved.experiment, pool
        self._actors, self._most = experiment.actors, resolved.most_actors
        learner = experiment.learner
        reserves = self._most or learner.count > 1 or self._actors.device != "cpu"
        self._reserved = placement.reserve_for_learner(learner, stack) if reserves else {}
        self._followers_cores = (learner.count - 1) * int(learner.threads)
        self._wait = placement.Wait(self._actors.bundle)

    def room(self) -> int:
        fitting = placement.capacity(self._actors.bundle, self._reserved, self._pool.avoided)
        # With no room, one actor waits, and so brings the first worker.
        return max(1, fitting - math.ceil(self._followers_cores / self._actors.cpus))

    def count(self, wanted: int, unplaced: int) -> int:
        if self._actors.max:
            return min(self._most, self._actors.max)
        bundle, avoided = self._actors.bundle, self._pool.avoided
        # Asking for what other runs hold would have the autoscaler add nodes without end.
        room = wanted + (0 if unplaced else placement.vacancies(bundle, avoided))
        return max(1, min(room, self.room(), self._most))

    def report(self, wanted: int, unplaced: int) -> None:
        if not unplaced:
            self._wait = placement.Wait(self._actors.bundle)
        self._wait.report(f"{unplaced} of {wanted} actors are")

    def alive(self) -> int:
        return len(placement.live_nodes())

    def name(self, node: str) -> str:
        return next((n["NodeManagerAddress"] for n in ray.nodes() if n["NodeID"] == node), node)

    def avoid(self, node: str) -> None:
        self._pool.avoided.add(node)
