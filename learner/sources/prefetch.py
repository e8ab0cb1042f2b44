"""Fetching and decoding batches from the replay while the learner trains on earlier ones."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.agent import Arrays
from actors.policies.base import Policy
from actors.transfers import Download, upload
from learner.batches import Batch
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError

# A call costs much the same for 32 items as for 512, so small batches are fetched together.
_ITEMS_PER_FETCH, _FETCHES_AHEAD = 512, 3
_BYTES_PER_FETCH = 32 << 20  # A thread's larger blocks go back to the kernel, and fault in again.
_STEPS_PER_FETCH = 4096  # So that the priorities of sequences are not long out of date
_BATCHES_PER_FETCH, _BATCHES_AHEAD = 8, 16  # The latter as in Ape-X, whose priorities age meanwhile
_PATIENCE_S = 0.5
Fetch = list[tuple[NDArray, float, Batch]]  # Each with its ids, and the fetch's least probability


class Prefetcher:
    def __init__(
        self,
        client: ReplayClient,
        batch_size: int,
        decode: Callable[[Arrays], Arrays],
        policy: Policy,
        is_serial: bool,
        steps_per_item: int,
    ) -> None:
        """A serial run has no threads, and so can be repeated."""
        self.waited_s = self.latency_s = 0.0
        self.client, self._batch_size, self._decode = client, batch_size, decode
        steps = _BYTES_PER_FETCH // (2 * policy.observations.nbytes)
        items = max(_ITEMS_PER_FETCH, _BATCHES_PER_FETCH * batch_size)
        items = min(items, min(steps, _STEPS_PER_FETCH) // steps_per_item)
        self._batches_per_fetch, self.least_probability = max(1, items // batch_size), 1.0
        self._device = policy.flat.device
        self._threads = None if is_serial else ThreadPoolExecutor(_FETCHES_AHEAD, "troupe-replay")
        self._fetches: deque[Future[Fetch]] = deque()
        self._batches: Fetch = []
        self._priorities: deque[tuple[NDArray, Download]] = deque()
        self._sending = threading.Lock()

    def take_share(self, size: int) -> None:
        """From now on, batches have this size."""
        if size != self._batch_size:
            self._batch_size, self._batches, self._fetches = size, [], deque()

    def take(self, beta: float) -> Batch | None:
        """A batch, with its importance `weights`.

        None while the replay is out of reach. Raises TimeoutError if it has turned out empty.
        """
        started = time.perf_counter()
        if not self._batches and self._threads:
            ahead = min(_FETCHES_AHEAD, max(1, _BATCHES_AHEAD // self._batches_per_fetch - 1))
            while len(self._fetches) <= ahead:
                self._fetches.append(self._threads.submit(self._fetch, beta))
            if wait([self._fetches[0]], _PATIENCE_S).done:
                self._batches = self._fetches.popleft().result()
        elif not self._batches:
            self._batches = self._fetch(beta)
        self.waited_s += time.perf_counter() - started
        if not self._batches:
            return None
        self._ids, self.least_probability, batch = self._batches.pop()
        return batch

    def reprioritize(self, priorities: Tensor) -> None:
        """Of the last batch. They are sent before the next fetch."""
        self._priorities.append((self._ids, Download({"priorities": priorities})))

    def flush(self) -> None:
        """Send the priorities now, but do not wait long for a replay that is out of reach."""
        if self._threads:
            wait([self._threads.submit(self._send_priorities)], _PATIENCE_S)
        else:
            self._send_priorities()

    def close(self) -> None:
        self.client.close()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def _send_priorities(self) -> None:
        # In order, so that an older priority never overwrites a newer one. A shard that has been
        # restarted may refuse them, and they are not worth waiting for.
        with self._sending, suppress(ReplayError):
            if pending := [self._priorities.popleft() for _ in range(len(self._priorities))]:
                self.client.update_priorities(
                    np.concatenate([ids for ids, _ in pending]),
                    np.concatenate([coming.arrays()["priorities"] for _, coming in pending]),
                )

    def _fetch(self, beta: float) -> Fetch:
        self._send_priorities()
        size, started = self._batch_size, time.perf_counter()
        try:
            sample = self.client.sample(size * self._batches_per_fetch, beta)
        except ReplayError as error:
            if error.may_pass:
                return []
            raise
        self.latency_s += (time.perf_counter() - started - self.latency_s) / 8
        arrays = self._decode(sample.data) | {"weights": sample.weights}
        tensors = upload({name: torch.from_numpy(a) for name, a in arrays.items()}, self._device)
        least = float(sample.probabilities.min())
        return [
            (sample.ids[rows], least, {name: each[rows] for name, each in tensors.items()})
            for rows in (slice(i, i + size) for i in range(0, len(sample.ids), size))
        ]
