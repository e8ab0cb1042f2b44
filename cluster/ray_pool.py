"""Actors as Ray actors, one process each."""

import time
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray import cloudpickle
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

from cluster.pool import Delivered, Event, Job, Lost, Ready
from cluster.ray_worker import Failure, RayWorker, Surroundings
from learner.protocol import Order, Params

START_TIMEOUT_S = 600.0
_CLOSE_TIMEOUT_S = 3.0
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


class RayPool:
    def __init__(self, job: Job, timeout_s: float, is_private: bool) -> None:
        # Ray hands out arrays as views of each machine's object store.
        self._shared = ray.put(job.setup.shared)
        self.setup = replace(job.setup, shared=ray.get(self._shared))
        self._job = ray.put(cloudpickle.dumps(job.sharing({})))
        self._timeout_s, self._pulse_s = timeout_s, timeout_s / _PULSES_PER_TIMEOUT
        self._is_private = is_private
        self._surroundings = Surroundings.here() if is_private else None
        self._worker: Any = ray.remote(RayWorker).options(
            num_cpus=job.threads, enable_task_events=False
        )
        self._members: dict[int, _Member] = {}
        self._published: tuple[Params, ray.ObjectRef] | None = None

    def start(self, slot: int, life: int) -> None:
        key = f"troupe-pulse-{uuid.uuid4().hex}"
        handle = self._worker.remote(key, self._pulse_s, self._surroundings)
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
        closing = [
            member.handle.close.remote() for member in self._members.values() if member.ready
        ]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT_S)
        # A private Ray takes its actors with it. It may be gone already, if a signal went to the
        # whole process group, and each call to it would then wait for a minute.
        for slot in [] if self._is_private else list(self._members):
            self._remove(slot)

    def _receive(self, slot: int) -> Event:
        member = self._members[slot]
        member.heard_at = time.monotonic()
        try:
            answer = ray.get(member.calls.popleft())
        except ray.exceptions.RayError as error:
            answer = Failure(f"{error}\nIts process died ({type(error).__name__}).")
        if isinstance(answer, Failure):
            self._remove(slot)
            return Lost(slot, answer.traceback)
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
        limit_s = self._timeout_s + self._pulse_s if member.ready else START_TIMEOUT_S
        if now - member.heard_at < limit_s:
            return None
        self._remove(slot)
        if member.ready:
            return Lost(
                slot, f"It finished no env step in {self._timeout_s:g} s (actors.timeout_s)."
            )
        return Lost(slot, f"It did not start in {limit_s:g} s. Has the cluster a free CPU for it?")

    def _remove(self, slot: int) -> None:
        member = self._members.pop(slot)
        ray.kill(member.handle)
        _internal_kv_del(member.pulse_key)
