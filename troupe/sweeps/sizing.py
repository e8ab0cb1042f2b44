"""How large a sweep's runs are, and how many of them fit side by side."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from actors.spaces.observations import ObservationCodec
from cluster.config.schema import Resolved
from cluster.config.validation import Tree
from replay_server.limits import cpu_count, free_memory

_DRIVER_BYTES, _PRIVATE_RAY_BYTES, _ACTOR_BYTES = 500e6, 500e6, 300e6
_RUNS_PER_GPU = 4
log = logging.getLogger("troupe")


@dataclass(frozen=True)
class Needs:
    """What one run takes, of this machine and of the cores on which its actors run."""

    resolved: Resolved
    actors: int
    threads: int
    cores: float  # All that there are for actors: this machine's, or the cluster's
    takes_turns: bool  # Whether the learner rests while the actors work

    @classmethod
    def of(cls, resolved: Resolved) -> Needs:
        """As `troupe train` would size it. The caller has joined its cluster, if it has one."""
        experiment, cores = resolved.experiment, float(cpu_count())
        actors = experiment.actors
        if experiment.cluster.is_joined:
            from cluster.ray_backend.placement import capacity

            # An autoscaler is asked for no more than one run would ask of it.
            cores = max(capacity(actors.bundle), int(actors.count)) * actors.cpus
        learner = experiment.algorithm.plan(resolved.setup.spec).learner
        takes_turns = learner in ("takes_turns", "light")
        return cls(resolved, int(actors.count), int(experiment.learner.threads), cores, takes_turns)

    @property
    def has_indices(self) -> bool:
        return bool(self.resolved.experiment.env.index_kwarg)

    def size(self, runs: float) -> Tree:
        """Overrides for those of its `auto` settings that leave room for this many runs."""
        experiment = self.resolved.experiment
        # A serial run keeps its threads, since its weights depend on how many there are.
        if experiment.cluster.address == "serial" or runs < 2:
            return {}
        own = cpu_count() / runs / (1 if self.takes_turns else 2)
        size = self._auto({"learner.threads": min(self.threads, max(1, int(own)))})
        spare = self.cores / runs - (0 if self.takes_turns else self.sized(size).threads)
        count = min(self.actors, max(1, int(spare / experiment.actors.cpus)))
        return size | self._auto({"actors.count": count})

    def sized(self, size: Tree) -> Needs:
        actors, threads = size.get("actors.count"), size.get("learner.threads")
        return replace(self, actors=actors or self.actors, threads=threads or self.threads)

    def fitting(self) -> int:
        """How many such runs there is room for."""
        experiment = self.resolved.experiment
        actors, cluster = experiment.actors, experiment.cluster
        # Every private Ray would hand out the same GPUs and licences.
        if self.has_indices or (not cluster.is_joined and (actors.gpus or actors.resources)):
            return 1
        memory, limits = _DRIVER_BYTES + self._replay_bytes(), [cpu_count() / self.threads]
        if cluster.address != "serial":
            acting = self.actors * actors.cpus
            busy = max(acting, self.threads) if self.takes_turns else acting + self.threads
            limits.append(self.cores / busy)
        if cluster.address == "local":
            each = max(_ACTOR_BYTES, actors.memory_gb * 1e9)
            memory += _PRIVATE_RAY_BYTES + (self.actors + 1) * each  # With the evaluator
        if experiment.learner.device != "cpu":
            limits.append(_RUNS_PER_GPU)
        return max(1, int(min(*limits, free_memory() / memory) + 1e-6))

    def _auto(self, size: Tree) -> Tree:
        return {key: value for key, value in size.items() if key in self.resolved.machine_keys}

    def _replay_bytes(self) -> float:
        """Of a full replay buffer, without compression."""
        experiment, spec = self.resolved.experiment, self.resolved.setup.spec
        if not (replay := experiment.replay) or replay.urls:
            return 0
        steps = min(replay.capacity, experiment.stop.steps or math.inf)
        each = ObservationCodec(spec.observations, None).nbytes / spec.frame_stack
        return min(steps * each, replay.max_bytes or math.inf)


def share_out(points: Sequence[Needs], runs: int) -> list[Tree]:
    """The size of each point's runs. How many the user lets run at once has no say in it."""
    most = min(runs, *(point.sized(point.size(math.inf)).fitting() for point in points))
    return [point.size(most) for point in points]


def at_once(points: Sequence[Needs], sizes: list[Tree], asked: int | None) -> int:
    fitting = min(point.sized(size).fitting() for point, size in zip(points, sizes, strict=True))
    if asked and asked > fitting:
        log.warning(
            "parallel is %d, but there are cores and memory for only %d, so the runs may slow one "
            "another down.", asked, fitting,
        )  # fmt: skip
    return asked or fitting
