"""Actors as Ray actors, one process each."""

import math
import time
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

from actors.env_lookup import Factory, locate
from actors.env_probe import EnvFacts
from actors.errors import InputError, RunError
from actors.settings import EnvSettings
from cluster.pool import Delivered, Event, Failure, Job, Lost, Ready
from cluster.ray_worker import Parcel, RayWorker
from cluster.schema import ActorSettings
from learner.protocol import Order, Params

START_TIMEOUT_S = 600.0
_CLOSE_TIMEOUT_S = 5.0
_PULSES_PER_TIMEOUT = 8


@dataclass
class _Member:
    handle: Any
    pulse_key: str
    calls: deque[ray.ObjectRef]  # Unanswered, oldest first
    ready: bool = False
    params: Params | None = None  # The last ones sent
    pulse: bytes | None = None
    heard_at: float = field(default_factory=time.monotonic)
    checked_at: float = 0.0


def _worker_class(actors: ActorSettings) -> Any:
    return ray.remote(RayWorker).options(
        num_cpus=actors.cpus,
        num_gpus=actors.gpus,
        memory=int(actors.memory_gb * 1e9) or None,
        resources=actors.resources,
        enable_task_events=False,
    )


def _not_placed(actors: ActorSettings) -> Failure:
    needs = actors.model_dump(include={"cpus", "gpus", "memory_gb"}) | actors.resources
    wanted = ", ".join(f"{amount:g} {name}" for name, amount in needs.items() if amount)
    return Failure(f"It did not start in {START_TIMEOUT_S:g} s. Has a node {wanted} free for it?")


def _answer_to(call: ray.ObjectRef) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        return Failure(f"{error}\nIts process died ({type(error).__name__}).")


def probe_on_worker(env: EnvSettings, factory: Factory | None, actors: ActorSettings) -> EnvFacts:
    worker = _worker_class(actors).remote("", math.inf)
    try:
        call = worker.probe.remote(Parcel.of((env, factory), env, is_private=False))
        is_done = ray.wait([call], timeout=START_TIMEOUT_S)[0]
        answer = _answer_to(call) if is_done else _not_placed(actors)
    finally:
        ray.kill(worker)
    if isinstance(answer, Failure):
        kind = InputError if answer.is_input_error else RunError
        raise kind(f"A worker could not build the env. {answer.cause}")
    if factory:
        return replace(answer, source=replace(answer.source, registration=locate(env, factory)))
    return answer


class RayPool:
    def __init__(self, job: Job, actors: ActorSettings, is_private: bool) -> None:
        # Ray hands out arrays as views of each machine's object store.
        self._shared = ray.put(job.setup.shared)
        self.setup = replace(job.setup, shared=ray.get(self._shared))
        self._job = ray.put(Parcel.of(job.sharing({}), job.setup.source.settings, is_private))
        self._actors, self._pulse_s = actors, actors.timeout_s / _PULSES_PER_TIMEOUT
        self._is_private, self._worker = is_private, _worker_class(actors)
        self._members: dict[int, _Member] = {}
        self._published: tuple[Params, ray.ObjectRef] | None = None

    def start(self, slot: int, life: int) -> None:
        key = f"troupe-pulse-{uuid.uuid4().hex}"
        handle = self._worker.remote(key, self._pulse_s)
        self._members[slot] = _Member(
            handle, key, deque([handle.start.remote(self._job, self._shared, slot, life)])
        )

    def send(self, slot: int, order: Order) -> None:
        member, params = self._members[slot], None
        if order.params is not None and order.params is not member.params:
            if self._published is None or self._published[0] is not order.params:
                self._published = order.params, ray.put(order.params)
            member.params, params = self._published
        if not member.calls:
            member.heard_at = time.monotonic()
        member.calls.append(member.handle.collect.remote(params, order.task))

    def poll(self, timeout_s: float) -> list[Event]:
        slots = {member.calls[0]: slot for slot, member in self._members.items() if member.calls}
        if not slots:
            time.sleep(timeout_s)
            return []
        answered, waiting = ray.wait(list(slots), timeout=timeout_s)
        if answered and waiting:
            more, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=0)
            answered += more
        events = [self._receive(slots[call]) for call in answered]
        return events + [lost for call in waiting if (lost := self._check_pulse(slots[call]))]

    def close(self) -> None:
        """Actors drop their orders at the next env step, and close their envs."""
        for member in self._members.values():
            for call in member.calls:
                ray.cancel(call)
        closing = [member.handle.close.remote() for member in self._members.values()]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT_S)
        # A private Ray takes its actors with it. It may be gone already, if a signal went to the
        # whole process group, and each call to it would then wait for a minute.
        for slot in [] if self._is_private else list(self._members):
            self._remove(slot)

    def _receive(self, slot: int) -> Event:
        member = self._members[slot]
        member.heard_at = time.monotonic()
        answer = _answer_to(member.calls.popleft())
        if isinstance(answer, Failure):
            self._remove(slot)
            return Lost(slot, answer)
        if member.ready:
            return Delivered(slot, answer)
        member.ready = True
        return Ready(slot)

    def _check_pulse(self, slot: int) -> Lost | None:
        """Ray notices a death but not a hang, so a silent actor must show that it still steps."""
        member, now = self._members[slot], time.monotonic()
        if now - max(member.heard_at, member.checked_at) < self._pulse_s:
            return None
        member.checked_at = now
        if (pulse := _internal_kv_get(member.pulse_key)) != member.pulse:
            member.pulse, member.heard_at = pulse, now
        timeout_s = self._actors.timeout_s
        if now - member.heard_at < (timeout_s + self._pulse_s if member.ready else START_TIMEOUT_S):
            return None
        self._remove(slot)
        hung = Failure(f"It finished no env step in {timeout_s:g} s (actors.timeout_s).")
        return Lost(slot, hung if member.ready else _not_placed(self._actors))

    def _remove(self, slot: int) -> None:
        member = self._members.pop(slot)
        ray.kill(member.handle)
        _internal_kv_del(member.pulse_key)
