"""The replay as programs use it: dicts of arrays in, and weighted samples out."""

import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from grpc import StatusCode
from numpy.typing import ArrayLike, NDArray

from replay_server import chunks as codec
from replay_server import replay_pb2 as wire
from replay_server.chunks import Layout
from replay_server.errors import ReplayError
from replay_server.shard import MAX_SAMPLES, Shard
from replay_server.table import checked_priorities
from replay_server.transport import RemoteShard

MAX_SHARDS = 256
_REQUEST_BYTES, _REQUEST_CHUNKS = 64 << 20, 1 << 13
_WORTH_REPEATING = (StatusCode.ABORTED, StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED)


class Sample(NamedTuple):
    data: dict[str, NDArray]
    ids: NDArray[np.int64]
    weights: NDArray[np.float32]  # probabilities ** -beta, over the batch's largest
    probabilities: NDArray[np.float64]


class ReplayClient:
    """A connection to one replay server, or to several shards that act as one.

    Calls are repeated for up to `timeout_s`. They then raise TimeoutError if the replay is empty
    or its limiter holds them, and ReplayError if it cannot be reached. Threads may share a client.
    """

    def __init__(
        self,
        address: str | Sequence[str | Shard],
        *,
        token: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout_s: float = 30.0,
        seed: int | None = None,
    ) -> None:
        """`tls` is true, or a file of certificates to trust. `token` is TROUPE_REPLAY_TOKEN's."""
        token = token or os.environ.get("TROUPE_REPLAY_TOKEN", "").strip()
        ca = None if tls is False else b"" if tls is True else Path(tls).read_bytes()
        self._dial = partial(RemoteShard, token=token, ca=ca, timeout_s=timeout_s / 2)
        self._addresses = [address] if isinstance(address, str) else list(address)
        self._shards = [self._dial(s) if isinstance(s, str) else s for s in self._addresses]
        self.shard_count = len(self._shards)
        if not 1 <= self.shard_count <= MAX_SHARDS:
            raise ReplayError(f"Give 1 to {MAX_SHARDS} addresses.")
        self._timeout_s, self._rng = timeout_s, np.random.default_rng(seed)
        self._writer, self._sequence = secrets.token_bytes(16), 0
        self._target = int(self._rng.integers(self.shard_count))
        self._writing, self._threads = threading.Lock(), ThreadPoolExecutor(self.shard_count)

    def add(
        self, data: Mapping[str, ArrayLike], priorities: ArrayLike | None = None
    ) -> NDArray[np.int64]:
        """Store arrays [N, ...] as N items, and return their ids.

        Without priorities they get the highest so far, so that they are soon sampled.
        """
        streams = {name: np.asarray(array)[None] for name, array in data.items()}
        return self.add_windows(streams, 1, None if priorities is None else [priorities])

    def add_windows(
        self,
        streams: Mapping[str, NDArray],
        window: int,
        priorities: Any = None,
        keep: NDArray[np.bool_] | None = None,
    ) -> NDArray[np.int64]:
        """Store every run of `window` rows of arrays [S, R, ...] as an item. Rows are shared.

        `priorities` and `keep`, which leaves items out, are [S, R - window + 1].
        """
        layout = Layout.of(streams, window)
        shapes = {name: array.shape[:2] for name, array in streams.items()}
        shape = max(shapes.values())
        if len(shape) < 2 or len(set(shapes.values())) > 1 or shape[1] < window - 1:
            lengths = {name: each[1] if each[1:] else "a scalar" for name, each in shapes.items()}
            raise ReplayError(
                f"Every array needs the same number of rows, but they have {lengths}."
            )
        shape = shape[0], shape[1] - window + 1
        for name, array in (("priorities", priorities), ("keep", keep)):
            if array is not None and np.shape(array) != shape:
                raise ReplayError(f"{name} needs one value for each of {shape[1]} items.")
        keep = np.ones(shape, bool) if keep is None else np.asarray(keep, bool)
        if priorities is not None:
            priorities = checked_priorities(np.asarray(priorities)[keep], int(keep.sum()))
        return self.add_chunks(layout, *codec.encode(streams, layout, keep), priorities)

    def add_chunks(
        self,
        layout: Layout,
        chunks: Sequence[bytes],
        counts: NDArray[np.uint8],
        priorities: NDArray[np.float32] | None,
        shard: int | None = None,
    ) -> NDArray[np.int64]:
        """Send chunks in requests of a bounded size: to one shard, or spread evenly over all."""
        most = min(_REQUEST_CHUNKS, _REQUEST_BYTES // layout.decoded_size(layout.chunk_items))
        if shard is None:
            most = min(most, -(-len(chunks) // self.shard_count))
        ids, bounds = [np.zeros(0, np.int64)], np.append(0, counts.cumsum(dtype=np.int64))
        for begin in range(0, len(chunks), max(1, most)):
            end = min(begin + max(1, most), len(chunks))
            items = np.s_[bounds[begin] : bounds[end]]
            with self._writing:  # The server tells a repeat by its sequence, so keep them in order.
                self._sequence += 1
                self._target = (self._target + 1) % self.shard_count if shard is None else shard
                request = wire.AddRequest(
                    writer=self._writer,
                    sequence=self._sequence,
                    layout=layout.to_wire(),
                    chunks=chunks[begin:end],
                    counts=counts[begin:end].tobytes(),
                    priorities=None if priorities is None else priorities[items].tobytes(),
                )
                first_id = self._patiently(partial(self._insert, request)).first_id
                target = self._target
            ids.append((first_id + np.arange(items.stop - items.start)) * MAX_SHARDS + target)
        return np.concatenate(ids)

    def sample(self, batch_size: int, beta: float = 0.4) -> Sample:
        """Draw with replacement, in proportion to priority ** alpha over all shards."""
        if not (1 <= batch_size <= MAX_SAMPLES and 0 <= beta <= 1):
            raise ReplayError(f"Give a batch size of 1 to {MAX_SAMPLES:,}, and a beta of 0 to 1.")
        shares = self._patiently(self._shares)
        owners = self._rng.choice(self.shard_count, batch_size, p=shares)
        ids, probabilities = np.empty(batch_size, np.int64), np.empty(batch_size)
        chunks, offsets = np.empty(batch_size, object), np.empty(batch_size, np.uint8)
        layouts: set[Layout] = set()
        places = {shard: np.flatnonzero(owners == shard) for shard in np.unique(owners).tolist()}
        while requests := {
            s: wire.SampleRequest(count=len(p)) for s, p in places.items() if len(p)
        }:
            for shard, reply in self._call_each("Sample", requests).items():
                # Of large items, a reply holds only as many as fit in a message.
                own, places[shard] = np.split(places[shard], [len(reply.chunks)])
                ids[own] = np.frombuffer(reply.ids, np.int64) * MAX_SHARDS + shard
                probabilities[own] = shares[shard] * np.frombuffer(reply.probabilities)
                chunks[own] = np.fromiter(reply.chunks, object)
                offsets[own] = np.frombuffer(reply.offsets, np.uint8)
                layouts.add(Layout.from_wire(reply.layout))
        if len(layouts) > 1:
            raise ReplayError(f"The shards hold different items: {', '.join(map(str, layouts))}.")
        (layout,) = layouts
        data = codec.decode(chunks.tolist(), offsets.tobytes(), layout)
        if layout.window == 1:
            data = {name: array[:, 0] for name, array in data.items()}
        weights = ((probabilities.min() / probabilities) ** beta).astype(np.float32)
        return Sample(data, ids, weights, probabilities)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """Set priorities. Ids that have been evicted are passed over; return how many."""
        ids = np.asarray(ids)
        if not ids.size:
            return 0
        if (
            ids.ndim != 1
            or ids.dtype.kind not in "iu"
            or (ids % MAX_SHARDS >= self.shard_count).any()
        ):
            raise ReplayError("ids should be the integers that sample or add gave, in one axis.")
        values = checked_priorities(np.asarray(priorities), len(ids))
        local, owners = np.divmod(ids.astype(np.int64), MAX_SHARDS)
        requests = {
            shard: wire.UpdateRequest(ids=local[own].tobytes(), priorities=values[own].tobytes())
            for shard in range(self.shard_count)
            if (own := owners == shard).any()
        }
        return sum(reply.dropped for reply in self._call_each("Update", requests).values())

    def stats(self) -> dict[str, int]:
        """The shards' counts, added up."""
        total: Counter[str] = Counter()
        for reply in self.shard_stats():
            total.update(dict(reply.counts))
        return dict(sorted(total.items()))

    def shard_stats(self) -> list[wire.StatsReply]:
        requests = dict.fromkeys(range(self.shard_count), wire.StatsRequest())
        return list(self._call_each("Stats", requests).values())

    def call(self, shard: int, method: str, request: Any) -> Any:
        """One call of `replay.proto`."""
        return self._patiently(lambda: self._shards[shard].call(method, request))

    def follow(self, addresses: Sequence[str | Shard]) -> None:
        """From now on, look for the shards here."""
        for shard, address in enumerate(addresses):
            if address != self._addresses[shard] and isinstance(address, str):
                old, self._shards[shard] = self._shards[shard], self._dial(address)
                self._addresses[shard] = address
                if isinstance(old, RemoteShard):
                    old.close()

    def close(self) -> None:
        """Calls that are under way fail."""
        self._timeout_s = 0
        for shard in self._shards:
            if isinstance(shard, RemoteShard):
                shard.close()
        self._threads.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _insert(self, request: wire.AddRequest) -> wire.AddReply:
        try:
            return self._shards[self._target].call("Add", request)
        except ReplayError as error:
            # The shard that samplers are waiting for may be another. After any other failure the
            # insert may have been stored, and only the same shard would know.
            if error.status == StatusCode.ABORTED:
                self._target = (self._target + 1) % self.shard_count
            raise

    def _shares(self) -> NDArray[np.float64]:
        if self.shard_count == 1:
            return np.ones(1)
        masses = np.array([reply.mass for reply in self.shard_stats()])
        if not masses.any():
            raise ReplayError("The replay is empty.", StatusCode.ABORTED)
        return masses / masses.sum()

    def _call_each(self, method: str, requests: Mapping[int, Any]) -> dict[int, Any]:
        each = map if len(requests) == 1 else self._threads.map
        replies = each(lambda shard: self.call(shard, method, requests[shard]), requests)
        return dict(zip(requests, replies, strict=True))

    def _patiently(self, attempt: Callable[[], Any]) -> Any:
        started, pause_s = time.monotonic(), 0.001
        while True:
            try:
                return attempt()
            except ReplayError as error:
                if (
                    error.status in _WORTH_REPEATING
                    and time.monotonic() - started < self._timeout_s
                ):
                    time.sleep(pause_s := min(2 * pause_s, 0.05))
                elif error.status == StatusCode.ABORTED:
                    raise TimeoutError(f"{error} Waited {self._timeout_s:g} s.") from None
                else:
                    raise
