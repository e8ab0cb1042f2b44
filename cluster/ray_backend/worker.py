"""The process in which Ray runs one actor."""

import atexit
import logging
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle

from actors import plugins
from actors.agent import Arrays
from actors.envs.probe import EnvFacts, probe_env
from actors.envs.source import find_env
from actors.errors import InputError
from actors.process import compute_threads
from actors.settings import EnvSettings
from actors.timing import actor_watch
from cluster import code_bundle
from cluster.environment import set_environment
from cluster.pool.protocol import Failure, Job, serve
from cluster.ray_backend.private_api import kv_put
from cluster.ray_backend.serialization import Answer, Serialized
from learner.protocol import Abandoned, Packet, Params

_CANCEL_CHECK_S = 0.2


@dataclass(frozen=True)
class Surroundings:
    """The driver's home, folder and import path, for actors on its machine."""

    home: str | None
    folder: Path
    path: list[str]

    @classmethod
    def here(cls) -> Surroundings:
        return cls(os.environ.get("HOME"), Path.cwd(), list(sys.path))

    def enter(self) -> None:
        set_environment({"HOME": self.home})
        os.chdir(self.folder)
        sys.path += [entry for entry in self.path if entry not in sys.path]


@dataclass(frozen=True)
class UserObjects:
    """Objects that may refer to the user's code, with what it takes to import that."""

    env_id: str
    packed: bytes
    code: Surroundings | bytes

    @classmethod
    def of(cls, contents: object, env: EnvSettings, is_private: bool) -> UserObjects:
        named = [env.id, *(wrapper.name for wrapper in env.wrappers)]
        modules = [name.partition(":")[0] for name in named if ":" in name]
        code = Surroundings.here() if is_private else code_bundle.pack(modules)
        return cls(env.id, cloudpickle.dumps((contents, plugins.from_main)), code)

    def open(self, stack: ExitStack) -> Any:
        if isinstance(self.code, Surroundings):
            self.code.enter()
        else:
            code_bundle.unpack(
                self.code, stack.enter_context(tempfile.TemporaryDirectory("", "troupe-"))
            )
        try:
            contents, from_main = cloudpickle.loads(self.packed)
        except ImportError as error:
            raise InputError(
                f"{self.env_id} cannot be imported by an actor on {platform.node()} ({error}). "
                "Install that on every node, or keep it in the working folder."
            ) from error
        plugins.from_main.update(from_main)
        return contents


class RayWorker:
    def __init__(
        self, pulse_key: str, pulse_s: float, learner_node: str, variables: dict[str, str | None]
    ) -> None:
        """Packets are compressed, unless they stay on the `learner_node`."""
        set_environment(variables)
        self._pulse_key, self._pulse_s = pulse_key, pulse_s
        self._is_remote = self.node() != learner_node
        self._last_pulse = self._last_check = time.monotonic()
        self._resources = ExitStack()
        atexit.register(self.close)  # For a SIGTERM between orders
        self._log = BufferingHandler(capacity=1000)  # The driver shows these, each once.
        logging.getLogger("troupe").addHandler(self._log)

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def start(
        self,
        objects: UserObjects,
        shared: Arrays,
        env_attributes: dict[str, Any],
        slot: int,
        life: int,
    ) -> Failure | None:
        def build() -> None:
            job: Job = objects.open(self._resources).sharing(shared)
            self._resources.enter_context(compute_threads(job.threads))
            self._env_attributes = job.setup.source.attributes
            self._env_attributes.update(env_attributes)
            self._actor = job.build(slot, life, self._on_step)
            self._resources.callback(self._actor.close)

        return self._guard(build)

    def probe(self, objects: UserObjects) -> EnvFacts | Failure:
        """Read the env's spaces for a driver that cannot build it."""

        def read() -> EnvFacts:
            with self._resources:
                facts = probe_env(find_env(*objects.open(self._resources)))
            return replace(facts, source=replace(facts.source, registration=None))

        return self._guard(read)

    def collect(
        self,
        params: Params | None,
        task: Any,
        env_attributes: dict[str, Any] | None,
        *others: Params,
    ) -> Answer | Failure:
        return self._guard(lambda: self._answer(self._serve(params, task, env_attributes, *others)))

    @ray.method(num_returns=2)
    def collect_apart(
        self, params: Params | None, task: Any, env_attributes: dict[str, Any] | None
    ) -> tuple[Answer | Failure, Serialized | None]:
        """The packet's arrays are a second object, which stays here until it is asked for."""

        def work() -> tuple[Answer, Serialized]:
            packet = self._serve(params, task, env_attributes)
            arrays = Serialized.of(packet.payload.arrays, self._is_remote)
            packet = replace(packet, payload=replace(packet.payload, arrays=None))
            return self._answer(packet, arrays.size), arrays

        both = self._guard(work)
        return (both, None) if isinstance(both, Failure) else both

    def close(self) -> None:
        with suppress(Exception):  # An env that has failed may well fail to close.
            self._resources.close()

    def leave(self) -> None:
        self.close()
        ray.actor.exit_actor()

    def _serve(
        self,
        params: Params | None,
        task: Any,
        env_attributes: dict[str, Any] | None,
        *others: Params,
    ) -> Packet:
        self._last_pulse = self._last_check = time.monotonic()
        if env_attributes:
            self._env_attributes.update(env_attributes)
        return serve(self._actor, params, task, *others)

    def _answer(self, packet: Packet, size_apart: int = 0) -> Answer:
        serialized = Serialized.of(packet, self._is_remote)
        warnings = [record.getMessage() for record in self._log.buffer]
        self._log.flush()
        return Answer(serialized, serialized.size + size_apart, actor_watch.steps, warnings)

    def _guard(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (Exception, SystemExit, Abandoned) as error:
            self.close()
            return Failure.of(error)

    def _on_step(self) -> None:
        """Show that a long order is making progress, and drop it if the run is ending."""
        now = time.monotonic()
        if now - self._last_check < _CANCEL_CHECK_S:
            return
        self._last_check = now
        if ray.get_runtime_context().is_canceled():
            raise Abandoned
        if now - self._last_pulse > self._pulse_s:
            self._last_pulse = now
            kv_put(self._pulse_key, f"{actor_watch.steps} {now}")
