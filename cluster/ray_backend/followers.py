"""The learners beside the first as Ray actors, one process each."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster.config.schema import Experiment
from cluster.environment import set_environment
from cluster.pool.followers import Follower, FollowerHandle, LearnerJob, device_of
from cluster.pool.protocol import Failure
from cluster.ray_backend import placement
from cluster.ray_backend.pool import answer_to, runtime_env_of
from cluster.ray_backend.private_api import kv_get, kv_put
from cluster.ray_backend.worker import UserObjects
from learner.training.collectives import Rendezvous

_RENDEZVOUS = Rendezvous(kv_put, kv_get)


class RayLearner:
    """After a failure it does nothing but repeat it."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._failure: Failure | None = None

    def start(
        self, objects: UserObjects, device: str, variables: dict[str, str | None]
    ) -> Failure | None:
        def build() -> None:
            set_environment(variables)
            job, host = objects.open(self._resources), ray.util.get_node_ip_address()
            self._follower = Follower(job, device, host, _RENDEZVOUS, check=lambda: None)

        return self._guard(build)

    def call(self, method: str, *arguments: Any) -> Failure | None:
        return self._guard(lambda: getattr(self._follower, method)(*arguments))

    def _guard(self, work: Callable[[], None]) -> Failure | None:
        try:
            if not self._failure:
                work()
        except Exception as error:
            self._failure = Failure.of(error)
        return self._failure


class _Handle:
    def __init__(self, actor: Any, *arguments: Any) -> None:
        self._actor, self._last = actor, actor.start.remote(*arguments)

    def call(self, method: str, *arguments: Any) -> None:
        self._last = self._actor.call.remote(method, *arguments)

    def outcome(self) -> Failure | bool:
        is_done = bool(ray.wait([self._last], timeout=0)[0])
        return is_done and (answer_to(self._last) or True)

    def end(self) -> None:
        ray.kill(self._actor)


class RayFollowers:
    rendezvous = _RENDEZVOUS

    def __init__(
        self, job: LearnerJob, experiment: Experiment, host: str, stack: ExitStack
    ) -> None:
        self.host, self._settings = host, (settings := experiment.learner)
        self._is_joined, self._wait = experiment.cluster.is_joined, placement.Wait(settings.bundle)
        self._job = job
        options: dict[str, Any] = {"num_cpus": 0, "enable_task_events": False}
        self._class: Any = ray.remote(**options)(RayLearner)
        self._runtime_env = runtime_env_of(experiment) if self._is_joined else None
        # Each place outlasts its learner, so that no waiting actor can take it meanwhile.
        places = range(1, settings.count) if self._is_joined else ()
        self._places = {number: placement_group([settings.bundle]) for number in places}
        for place in self._places.values():
            stack.callback(remove_placement_group, place)

    def start(self, number: int) -> FollowerHandle:
        device, env = self._settings.device, self._job.setup.source.settings
        # Packed anew, since the replay may have moved.
        job = UserObjects.of(self._job, env, is_private=not self._is_joined)
        if not self._is_joined:
            visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
            return _Handle(self._class.remote(), job, device_of(device, number), visible)
        placed = self._class.options(
            num_gpus=self._settings.bundle.get("GPU", 0),
            runtime_env=self._runtime_env,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._places[number]),
        )
        return _Handle(placed.remote(), job, device.partition(":")[0], {})

    def report_wait(self, missing: int) -> None:
        if self._is_joined:
            self._wait.report(f"{missing} of {self._settings.count} learners are")
