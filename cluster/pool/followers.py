"""The learners beside the first: what each does, and how they run as threads in a serial run."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from actors.process import compute_threads
from cluster.pool.protocol import Failure
from learner.checkpoints import State
from learner.group import Group
from learner.protocol import Abandoned, Learner, Setup
from learner.training.collectives import Rendezvous, TorchCollectives


@dataclass(frozen=True)
class LearnerJob:
    """How to build any learner of a run."""

    make_learner: Callable[[Setup[Any], str], Learner]
    setup: Setup[Any]
    threads: int
    timeout_s: float


class Follower:
    """It makes each update that the first learner announces, on its own share of the batch."""

    def __init__(
        self, job: LearnerJob, device: str, host: str, rendezvous: Rendezvous,
        check: Callable[[], None],
    ) -> None:  # fmt: skip
        self._job, self._host, self._rendezvous, self._check = job, host, rendezvous, check
        self._resources, self._membership = ExitStack(), ExitStack()
        self._resources.enter_context(compute_threads(job.threads))
        if device != "cpu":
            self._resources.enter_context(torch.cuda.device(device))
        self._learner = self._resources.enter_context(closing(job.make_learner(job.setup, device)))
        self._resources.callback(self._membership.close)
        self.close = self._resources.close

    def join(self, name: str, rank: int, size: int, weights: State, state: State) -> None:
        self._membership.close()
        self._learner.policy.load_state_dict(weights)
        self._learner.load_state_dict(state)
        # It waits longer than the first learner, which is the one to give a group up.
        device, timeout_s = self._learner.policy.flat.device, 2 * self._job.timeout_s
        collectives = TorchCollectives(device, timeout_s, self._check)
        self._membership.callback(collectives.close)
        collectives.connect(self._rendezvous, name, rank, size, self._host)
        self._group = Group(rank, size, collectives)

    def update(self, plan: Any) -> None:
        self._group.relay = lambda _: plan
        with self._group.entered():
            self._learner.update()


class FollowerHandle(Protocol):
    def call(self, method: str, *arguments: Any) -> None:
        """Queue a call of its `Follower`. The first thing in its queue is being built."""

    def outcome(self) -> Failure | bool:
        """Its failure, if it has had one. Otherwise, whether all its calls are done."""

    def end(self) -> None:
        """It does not wait."""


class Followers(Protocol):
    host: str  # The first learner's address
    rendezvous: Rendezvous

    def start(self, number: int) -> FollowerHandle:
        """Numbers run from 1."""

    def report_wait(self, missing: int) -> None:
        """Now and then, say what so many learners are waiting for."""


def device_of(first: str, number: int) -> str:
    """That of a follower on the first learner's machine."""
    if first == "cpu":
        return first
    return f"cuda:{((torch.device(first).index or 0) + number) % torch.cuda.device_count()}"


class ThreadFollowers:
    host = "127.0.0.1"

    def __init__(self, job: LearnerJob, device: str) -> None:
        self._job, self._device, self._building = job, device, threading.Lock()
        board: dict[str, bytes] = {}
        self.rendezvous = Rendezvous(board.__setitem__, board.get)

    def start(self, number: int) -> FollowerHandle:
        def build(check: Callable[[], None]) -> Follower:
            with self._building:  # A user's network draws from torch's one generator.
                device = device_of(self._device, number)
                return Follower(self._job, device, self.host, self.rendezvous, check)

        return _ThreadHandle(build)

    def report_wait(self, missing: int) -> None:
        """Threads need no place."""


class _ThreadHandle:
    def __init__(self, build: Callable[[Callable[[], None]], Follower]) -> None:
        self._thread, self._is_ended = ThreadPoolExecutor(1, "troupe-learner"), False
        self._failure: Failure | None = None
        self._follower = self._last = self._thread.submit(build, self._check)

    def call(self, method: str, *arguments: Any) -> None:
        self._last = self._thread.submit(self._run, method, *arguments)

    def outcome(self) -> Failure | bool:
        is_done = self._last.done()
        if self._follower.done() and (error := self._follower.exception()):
            return Failure.of(error)
        return self._failure or is_done

    def end(self) -> None:
        self._is_ended = True
        self._thread.submit(lambda: self._follower.result().close())
        self._thread.shutdown(wait=False)

    def _run(self, method: str, *arguments: Any) -> Any:
        try:
            if not (self._failure or self._is_ended):
                getattr(self._follower.result(), method)(*arguments)
        except Exception as error:
            self._failure = Failure.of(error)

    def _check(self) -> None:
        if self._is_ended:
            raise Abandoned
