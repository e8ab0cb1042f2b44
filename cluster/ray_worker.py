"""The process in which Ray runs one actor."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.experimental.internal_kv import _internal_kv_put

from actors.policy import Arrays
from actors.process import compute_threads
from cluster.pool import Job, serve
from cluster.ray_start import set_environment
from learner.protocol import Packet, Params


@dataclass(frozen=True)
class Surroundings:
    """The driver's home, folder and import path, for actors on its machine."""

    home: str | None
    folder: Path
    path: list[str]

    @classmethod
    def here(cls) -> "Surroundings":
        return cls(os.environ.get("HOME"), Path.cwd(), list(sys.path))

    def enter(self) -> None:
        set_environment({"HOME": self.home})
        os.chdir(self.folder)
        sys.path += [entry for entry in self.path if entry not in sys.path]


@dataclass(frozen=True)
class Failure:
    """An exception as text, since the user's exception class may not survive the trip."""

    traceback: str


class RayWorker:
    def __init__(self, pulse_key: str, pulse_s: float, surroundings: Surroundings | None) -> None:
        self._pulse_key, self._pulse_s = pulse_key, pulse_s
        self._last_pulse = time.monotonic()
        self._resources = ExitStack()
        if surroundings:
            surroundings.enter()

    def start(self, packed_job: bytes, shared: Arrays, slot: int, life: int) -> Failure | None:
        # The job comes packed, because the user's classes in it need the surroundings to import.
        def build() -> None:
            job: Job = cloudpickle.loads(packed_job).sharing(shared)
            self._resources.enter_context(compute_threads(job.threads))
            self._actor = job.build(slot, life, self._on_step)
            self._resources.callback(self._actor.close)

        return self._guard(build)

    def collect(self, params: Params | None, task: Any) -> Packet | Failure:
        self._last_pulse = time.monotonic()
        return self._guard(lambda: serve(self._actor, params, task))

    def close(self) -> None:
        with suppress(Exception):  # An env that has failed may well fail to close.
            self._resources.close()

    def _guard(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (Exception, SystemExit):
            failure = Failure(traceback.format_exc())
            self.close()
            return failure

    def _on_step(self) -> None:
        """Show that a long order is making progress. Short ones never get as far as a pulse."""
        now = time.monotonic()
        if now - self._last_pulse > self._pulse_s:
            self._last_pulse = now
            _internal_kv_put(self._pulse_key, repr(now))
