"""Actors as Ray actors, one process each.

An actor that finds no place waits in Ray's queue, which is how the autoscaler learns of our demand.
Unlike a request made to the autoscaler, that ends with the driver, however the driver ends.
"""

import logging
import re
import time
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from weakref import WeakKeyDictionary

import ray

from actors.timing import Stopwatch
from cluster import credentials
from cluster.config.schema import ActorSettings, Experiment
from cluster.metrics.tracker import Tracker
from cluster.pool.protocol import Delivered, Event, Failure, Job, Lost, Ready, Stalled
from cluster.ray_backend import placement
from cluster.ray_backend.private_api import kv_delete, kv_get
from cluster.ray_backend.remote_arrays import RayArrays, start_averager
from cluster.ray_backend.worker import RayWorker, UserObjects
from learner.protocol import Order, Params
from learner.sources.gradient_queue import HOME_STREAMS

START_TIMEOUT_S = 600.0
_CLOSE_TIMEOUT_S = 4.0
_LEAST_POLL_GAP_S = 0.015  # Asking Ray after each update of a small network would cost a tenth.
_PULSES_PER_TIMEOUT, _LONGEST_PULSE_S = 8, 1.0
_STALL_PULSES, _STALL_PATIENCE, _ORDERS_REMEMBERED = 3, 2.0, 200
log = logging.getLogger("troupe")


@dataclass
class _Member:
    handle: Any
    life: int
    pulse_key: str
    calls: deque[ray.ObjectRef]  # Unanswered, oldest first
    arrays: dict[ray.ObjectRef, ray.ObjectRef] = field(default_factory=dict)  # Apart, by call
    stage: Literal["unplaced", "starting", "ready", "stalled"] = "unplaced"
    node: str = ""
    averager: Any = None  # Its node's, which so ends with the last actor there
    params: Params | None = None  # The last ones sent
    env_attributes: dict[str, Any] | None = None  # Likewise
    pulse: bytes | None = None  # It begins with the steps of its whole life.
    delivered_steps: int = 0
    began_at: float = 0.0  # When it could begin its oldest call
    heard_at: float = field(default_factory=time.monotonic)
    checked_at: float = 0.0


def runtime_env_of(experiment: Experiment) -> dict[str, Any]:
    given = experiment.cluster.runtime_env
    sent = credentials.to_send(experiment.model_dump(include={"env", "eval", "network"}))
    runtime_env: dict[str, Any] = {"env_vars": given.variables() | sent}
    # In a job, the actors inherit the packages that it was submitted with.
    if given.pip and not ray.get_runtime_context().runtime_env.has_pip():
        runtime_env["pip"] = given.requirements()
    return runtime_env


def gpu_variables(experiment: Experiment) -> dict[str, str | None]:
    """Ray lets an actor that was given no GPU see them all, the learner's too."""
    actors, name = experiment.actors, "CUDA_VISIBLE_DEVICES"
    if actors.gpus or actors.device == "cuda" or name in experiment.cluster.runtime_env.env_vars:
        return {}
    return {name: ""}


def worker_class(experiment: Experiment) -> Any:
    actors, cluster = experiment.actors, experiment.cluster
    gpus = actors.bundle.get("GPU", 0) if cluster.is_joined else actors.gpus
    options: dict[str, Any] = {"num_gpus": gpus, "enable_task_events": False}
    if not cluster.is_joined:
        # A private Ray counts only GPUs. So any number of actors fits, and a cluster's experiment
        # runs unchanged.
        return ray.remote(num_cpus=0, **options)(RayWorker)
    return ray.remote(
        num_cpus=actors.cpus,
        memory=int(actors.memory_gb * 1e9),
        resources=actors.resources,
        runtime_env=runtime_env_of(experiment),
        **options,
    )(RayWorker)


def answer_to(call: ray.ObjectRef) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RuntimeEnvSetupError as error:
        return Failure(f"cluster.runtime_env could not be set up. {error}", is_input_error=True)
    except ray.exceptions.OutOfMemoryError as error:
        return Failure(f"{str(error).splitlines()[0]}\nIts node ran out of memory.")
    except ray.exceptions.RayError as error:
        if getattr(error, "preempted", False) or "node has died" in str(error):
            return Failure("Its node is gone.", lost_node=True)
        return Failure(f"{error}\nIts process died ({type(error).__name__}).")


class RayPool:
    is_concurrent = True

    def __init__(self, job: Job, experiment: Experiment, tracker: Tracker) -> None:
        self._tracker, self.home = tracker, placement.this_node()
        self.avoided: set[str] = set()  # Nodes that get no more actors
        self._is_private = not experiment.cluster.is_joined
        # Ray hands out arrays as views of each machine's object store.
        self._shared = ray.put(job.setup.shared)
        self.setup = replace(job.setup, shared=ray.get(self._shared))
        self._job = ray.put(
            UserObjects.of(job.sharing({}), job.setup.source.settings, self._is_private)
        )
        self._actors: ActorSettings = experiment.actors
        self._pulse_s = min(_LONGEST_PULSE_S, self._actors.timeout_s / _PULSES_PER_TIMEOUT)
        self._worker, self._variables = worker_class(experiment), gpu_variables(experiment)
        self._arrays_go = job.arrays_go
        # Where learners are spread over nodes, any packet may have to travel.
        is_spread = job.arrays_go == "to_learners" and not self._is_private
        self._learner_node = "" if is_spread else self.home
        self._params_on: dict[str, ray.ObjectRef] = {}  # The last ones sent to each node
        # Each lasts in the nodes' object stores for as long as the learner keeps it.
        self._others: WeakKeyDictionary[Params, tuple[ray.ObjectRef, set[str]]] = (
            WeakKeyDictionary()
        )
        self._members: dict[int, _Member] = {}
        self._leaving: deque[tuple[float, _Member]] = deque()
        self._published: tuple[Params, ray.ObjectRef] | None = None
        self._order_times: deque[float] = deque(maxlen=_ORDERS_REMEMBERED)
        self._polled_at = 0.0
        self._warnings: set[str] = set()
        self._env_attributes: dict[str, Any] = {}

    def start(self, slot: int, life: int, node: str = "") -> None:
        key, worker = f"troupe-pulse-{uuid.uuid4().hex}", self._worker
        if node and not self._is_private:
            there = {placement.NODE_LABEL: node}
            worker = worker.options(num_cpus=0, num_gpus=self._actors.gpus, label_selector=there)
        elif self.avoided:
            elsewhere = f"!in({','.join(self.avoided)})"
            worker = worker.options(label_selector={placement.NODE_LABEL: elsewhere})
        handle = worker.remote(key, self._pulse_s, self._learner_node, self._variables)
        self._members[slot] = _Member(handle, life, key, deque([handle.node.remote()]))

    def cancel(self, slot: int) -> None:
        member = self._members[slot]
        while member.calls:
            ray.cancel(member.calls.pop())
        member.params = member.env_attributes = None

    def set_env_attributes(self, values: dict[str, Any]) -> None:
        self._env_attributes = values

    def retire(self, slot: int) -> None:
        member = self._members.pop(slot)
        if member.stage == "unplaced":
            ray.kill(member.handle)
        else:
            self._dismiss(member)
            member.averager = None
            self._leaving.append((time.monotonic() + self._actors.timeout_s, member))

    def send(self, slot: int, order: Order) -> None:
        member, params = self._members[slot], None
        if order.params is not None and order.params is not member.params:
            if self._published is None or self._published[0] is not order.params:
                self._published = order.params, ray.put(order.params)
            member.params, params = self._published
            if self._params_on.get(member.node) is not params:  # Its actors share one copy.
                self._params_on[member.node] = params
                self._tracker.sent_bytes += sum(a.nbytes for a in order.params.arrays.values())
        if not member.calls:
            member.began_at = member.heard_at = time.monotonic()
        is_new = member.env_attributes is not self._env_attributes
        member.env_attributes = self._env_attributes
        attributes = member.env_attributes if is_new else None
        if self._leaves_arrays(member):
            call, arrays = member.handle.collect_apart.remote(params, order.task, attributes)
            member.arrays[call] = arrays
        else:
            others = [self._on_node(each, member.node) for each in order.others]
            call = member.handle.collect.remote(params, order.task, attributes, *others)
        member.calls.append(call)

    def poll(self, timeout_s: float, watch: Stopwatch) -> list[Event]:
        while self._leaving and self._leaving[0][0] < time.monotonic():
            self._kill(self._leaving.popleft()[1])
        if not timeout_s and time.monotonic() < self._polled_at + _LEAST_POLL_GAP_S:
            return []
        self._polled_at = time.monotonic()
        slots = {member.calls[0]: slot for slot, member in self._members.items() if member.calls}
        if not (slots or timeout_s):
            return []
        # Two steps, so that only the time in which nothing had arrived counts as waiting.
        answered, waiting = ray.wait(list(slots), num_returns=len(slots) or 1, timeout=0)
        if not answered and timeout_s:
            watch.lap("messages")
            if waiting:
                answered, waiting = ray.wait(waiting, timeout=timeout_s)
            else:
                time.sleep(timeout_s)
            watch.lap("waiting")
        others_idle = len(slots) < len(self._members)
        events = [self._receive(slots[call]) for call in answered]
        events += [self._check_pulse(slots[call], others_idle) for call in waiting]
        return [event for event in events if event is not None]

    def steps_in_progress(self) -> int:
        return sum(
            max(0, int((member.pulse or b"0").split()[0]) - member.delivered_steps)
            for member in list(self._members.values())
        )

    def unplaced(self) -> list[int]:
        return [slot for slot, member in self._members.items() if member.stage == "unplaced"]

    def close(self) -> None:
        placed = [member for member in self._members.values() if member.stage != "unplaced"]
        closing = list(map(self._dismiss, placed))
        ray.wait(closing, num_returns=len(closing) or 1, timeout=_CLOSE_TIMEOUT_S)
        # A private Ray takes its actors with it. It may be gone already, if a signal went to the
        # whole process group, and each call to it would then wait for a minute.
        if not self._is_private:
            for member in [*self._members.values(), *(member for _, member in self._leaving)]:
                self._kill(member)

    def _on_node(self, params: Params, node: str) -> ray.ObjectRef:
        if params not in self._others:
            self._others[params] = ray.put(params), set()
        reference, nodes = self._others[params]
        if node not in nodes:
            nodes.add(node)
            self._tracker.sent_bytes += sum(array.nbytes for array in params.arrays.values())
        return reference

    def _leaves_arrays(self, member: _Member) -> bool:
        if self._arrays_go == "to_a_mean":
            return member.node != self.home or len(self._members) > HOME_STREAMS
        return self._arrays_go == "to_learners"

    def _left_on_node(self, member: _Member, arrays: ray.ObjectRef) -> RayArrays:
        if self._arrays_go == "to_a_mean" and member.averager is None:
            beside = (each.averager for each in self._members.values() if each.node == member.node)
            member.averager = next(filter(None, beside), None) or start_averager(member.node)
        return RayArrays(arrays, member.node, member.node == self.home, member.averager)

    def _receive(self, slot: int) -> Event | None:
        member, now = self._members[slot], time.monotonic()
        arrays = member.arrays.pop(member.calls[0], None)
        answer, took_s = answer_to(member.calls.popleft()), now - member.began_at
        member.began_at = member.heard_at = now
        if isinstance(answer, Failure):
            return self._lose(slot, answer)
        if member.stage == "unplaced":
            member.stage, member.node = "starting", answer
            job = self._job, self._shared, self._env_attributes
            member.calls.append(member.handle.start.remote(*job, slot, member.life))
            return None
        if member.stage != "starting":
            self._order_times.append(took_s)
            self._tracker.received_bytes += answer.size
            member.delivered_steps = answer.steps_so_far
            for text in answer.warnings:
                # Actors find the same fault with other numbers.
                if (kind := re.sub(r"-?\d[\d.e+-]*", "", text)) not in self._warnings:
                    self._warnings.add(kind)
                    log.warning("%s", text)
        if member.stage == "ready":
            packet = answer.packet.open()
            if arrays is not None:
                packet.payload.arrays = self._left_on_node(member, arrays)
            return Delivered(slot, packet)
        if member.calls:
            return None  # A stalled actor has more late packets to drop.
        member.stage, member.params = "ready", None
        return Ready(slot, member.node)

    def _check_pulse(self, slot: int, others_idle: bool) -> Event | None:
        """Ray notices a death but not a hang, so a silent actor must show that it still steps."""
        member, now = self._members[slot], time.monotonic()
        since_s = now - max(member.heard_at, member.checked_at)
        if member.stage == "unplaced" or since_s < self._pulse_s:
            return None
        member.checked_at = now
        if (pulse := kv_get(member.pulse_key)) != member.pulse:
            member.pulse, member.heard_at = pulse, now
        silent_s, timeout_s = now - member.heard_at, self._actors.timeout_s
        if member.stage == "starting":
            late = Failure(f"It did not finish building its envs in {START_TIMEOUT_S:g} s.")
            return self._lose(slot, late) if silent_s > START_TIMEOUT_S else None
        if silent_s > timeout_s + self._pulse_s:
            hung = Failure(f"It finished no env step in {timeout_s:g} s (actors.timeout_s).")
            return self._lose(slot, hung)
        if member.stage == "ready" and others_idle and self._order_times:
            usual_s = _STALL_PATIENCE * max(self._order_times)
            if silent_s > max(usual_s, _STALL_PULSES * self._pulse_s):
                member.stage = "stalled"
                return Stalled(slot, silent_s)
        return None

    def _lose(self, slot: int, failure: Failure) -> Lost:
        member = self._members.pop(slot)
        self._kill(member)
        return Lost(slot, failure._replace(node=member.node))

    def _dismiss(self, member: _Member) -> ray.ObjectRef:
        """It drops its orders at the next env step, closes its envs and exits."""
        for call in member.calls:
            ray.cancel(call)
        return member.handle.leave.remote()

    def _kill(self, member: _Member) -> None:
        ray.kill(member.handle)
        kv_delete(member.pulse_key)
