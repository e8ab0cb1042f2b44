"""Sums and broadcasts on torch.distributed: Gloo for the host's tensors, and NCCL for a GPU's."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor, distributed

from learner.group import LostLearner

_CHECK_S, _STORE_PAUSE_S = 0.2, 0.002
# By default torch's watchdog ends the process when a peer is lost, and all unsaved work with it.
_NCCL_VARIABLES = dict.fromkeys(
    (
        *("TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_ENABLE_MONITORING"),
        *("TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_NCCL_RETHROW_CUDA_ERRORS"),
    ),
    "0",
)


class Rendezvous(NamedTuple):
    """Where a group's members leave their addresses for one another."""

    put: Callable[[str, bytes], Any]
    get: Callable[[str], bytes | None]


class _Store(distributed.Store):
    """Torch's own store would open a port that demands no token."""

    def __init__(self, rendezvous: Rendezvous, prefix: str) -> None:
        super().__init__()
        self._rendezvous, self._prefix, self.is_open = rendezvous, prefix, True

    def set(self, key: str, value: Any) -> None:
        self._rendezvous.put(self._prefix + key, value)

    def get(self, key: str) -> bytes:
        while (value := self._rendezvous.get(self._prefix + key)) is None:
            if not self.is_open:
                raise RuntimeError("The group has been given up.")
            time.sleep(_STORE_PAUSE_S)
        return value

    def wait(self, keys: list[str], *_: Any) -> None:
        for key in keys:
            self.get(key)

    def clone(self) -> _Store:
        return self


def _in_the_background(work: Callable[[], Any]) -> Future[Any]:
    """In a thread that nobody need wait for, even at exit."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="troupe-group", daemon=True).start()
    return future


class TorchCollectives:
    """The host waits for each one, so that no half-finished sum ever reaches the weights."""

    def __init__(self, device: torch.device, timeout_s: float, check: Callable[[], None]) -> None:
        """While it waits it calls `check`, which may raise."""
        self._device, self._timeout_s, self._check = device, timeout_s, check
        self._stores: list[_Store] = []
        self._backends: dict[str, Any] = {}

    def connect(self, rendezvous: Rendezvous, name: str, rank: int, size: int, host: str) -> None:
        """It listens on `host` alone."""
        timeout, backends = timedelta(seconds=2 * self._timeout_s), self._backends
        self._stores = [_Store(rendezvous, f"{name}/{kind}/") for kind in ("gloo", "nccl")]

        def connect() -> None:
            gloo: Any = distributed.ProcessGroupGloo
            options = gloo._Options()
            options._devices, options._timeout = [gloo.create_device(hostname=host)], timeout
            backends["cpu"] = gloo(self._stores[0], rank, size, options)
            if self._device.type == "cuda":
                _configure_nccl(host)
                with torch.cuda.device(self._device):
                    backends["cuda"] = open_nccl(self._stores[1], rank, size, timeout, self._device)
                    # It may connect only on first use, and that cannot be cut short.
                    backends["cuda"].allreduce([torch.zeros(1, device=self._device)]).wait()

        connecting = _in_the_background(connect)
        self._await(lambda: bool(wait([connecting], _CHECK_S).done), connecting.result)

    def sum(self, tensor: Tensor) -> None:
        self._run(tensor, lambda backend: backend.allreduce([tensor]))

    def broadcast(self, tensor: Tensor) -> None:
        self._run(tensor, lambda backend: backend.broadcast([tensor]))

    def close(self) -> None:
        backends, stores = self._backends, self._stores
        for store in stores:
            store.is_open = False

        def release() -> None:
            if "cuda" in backends:
                backends["cuda"].abort()
            backends.clear()  # This waits for an operation whose peer is silent to time out.
            stores.clear()

        wait([_in_the_background(release)], _CHECK_S)

    def _run(self, tensor: Tensor, start: Callable[[Any], Any]) -> None:
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("its loss needs a sum over all learners")
        try:
            work = start(self._backends[tensor.device.type])
        except RuntimeError as error:
            raise LostLearner(_first_line(error)) from error

        def is_done() -> bool:
            if tensor.is_cuda:  # NCCL's own wait would only order the streams.
                until = time.monotonic() + _CHECK_S
                while not work.is_completed() and time.monotonic() < until:
                    time.sleep(0)
            else:
                with suppress(RuntimeError):
                    work.wait(timedelta(seconds=_CHECK_S))
            return work.is_completed()

        def finish() -> None:
            work.wait()
            if tensor.is_cuda and self._backends["cuda"].get_error().value:
                raise RuntimeError("NCCL has lost a connection")

        self._await(is_done, finish)

    def _await(self, is_done: Callable[[], bool], finish: Callable[[], Any]) -> None:
        deadline = time.monotonic() + self._timeout_s
        while not is_done():
            self._check()
            if time.monotonic() > deadline:
                raise LostLearner(f"It was silent for {self._timeout_s:g} s (learner.timeout_s).")
        try:
            finish()
        except RuntimeError as error:
            raise LostLearner(_first_line(error)) from error


def open_nccl(
    store: distributed.Store, rank: int, size: int, timeout: timedelta, device: torch.device
) -> Any:
    nccl: Any = distributed.ProcessGroupNCCL
    options = nccl.Options()
    options._timeout = timeout
    return nccl(store, rank, size, options, device)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _configure_nccl(host: str) -> None:
    os.environ.update(_NCCL_VARIABLES)
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # It would open a fixed port for diagnosis.
