"""One shard of the service: it checks each request, and answers from its table."""

import logging
import secrets
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from grpc import StatusCode
from numpy.typing import DTypeLike, NDArray

from replay_server import replay_pb2 as wire
from replay_server.chunks import Layout, verify
from replay_server.errors import ReplayError
from replay_server.journal import Journal
from replay_server.limiter import Limiter
from replay_server.stores import RedisStore, Store
from replay_server.table import Table, footprint

MAX_SAMPLES, MAX_INSERT_ITEMS, MAX_INSERT_BYTES = 1 << 16, 1 << 22, 1 << 30
MAX_ALPHA = 4
_WRITERS_REMEMBERED = 1 << 16
_LIMITER_SLACK = 1000
log = logging.getLogger("troupe")


@dataclass(frozen=True)
class ShardConfig:
    capacity: int = 1_000_000
    max_bytes: int | None = None
    alpha: float = 0.6
    min_size: int = 1
    samples_per_insert: float | None = None
    store: Literal["auto", "redis", "memory"] = "auto"
    redis_url: str | None = field(default=None, repr=False)
    redis_password: str | None = field(default=None, repr=False)
    neighbours: int = 1  # The shards that share the store's memory, this one included
    steps_per_item: int = 1  # Messages state the capacity in steps.
    seed: int | None = None
    key_space: str | None = None  # If set, a shard takes over the keys that one before it left.

    def __post_init__(self) -> None:
        if self.min_size > self.capacity:
            raise ReplayError(
                f"min_size ({self.min_size:,}) exceeds capacity ({self.capacity:,}). Lower it."
            )
        ratio = 1 if self.samples_per_insert is None else self.samples_per_insert
        if not (0 <= self.alpha <= MAX_ALPHA and 0 < ratio < np.inf):
            raise ReplayError(
                f"alpha runs from 0 to {MAX_ALPHA}, and samples_per_insert is above 0."
            )
        if self.redis_url and self.store == "memory":
            raise ReplayError("redis_url would be ignored, since the store is memory. Remove one.")


def _array(data: bytes, dtype: DTypeLike, name: str) -> NDArray:
    if len(data) % np.dtype(dtype).itemsize:
        raise ReplayError(f"{name} has {len(data)} bytes, which is no array of {np.dtype(dtype)}.")
    return np.frombuffer(data, dtype)


class Shard:
    """Its methods are the calls of `replay.proto`. It never waits, so no call can block another."""

    def __init__(self, config: ShardConfig, store: Store, room: int, place: str) -> None:
        """`room` is the bytes that the store may take, and `place` says where it is."""
        self.place, self.room, self._config, self._store = place, room, config, store
        self.timings: dict[str, tuple[int, float]] = {}  # Calls and their seconds, by method
        # Ids follow the clock, so that a restarted server does not give out old ones again.
        first_id = time.time_ns() // 100
        seed = secrets.randbits(63) if config.seed is None else config.seed
        max_bytes = config.max_bytes or room
        self._table = Table(store, config.capacity, max_bytes, config.alpha, first_id, seed)
        self._limiter = Limiter(config.min_size, config.samples_per_insert)
        self._layout: Layout | None = None
        self._writers: OrderedDict[bytes, tuple[int, int]] = OrderedDict()
        self._counts = dict.fromkeys(("repeated_inserts", "received_bytes", "sent_bytes"), 0)
        self._lock, self._warned, self._journal = threading.Lock(), False, None
        if config.key_space and isinstance(store, RedisStore):
            self._journal = Journal(store)
            self._layout = self._journal.layout()
            for note, first_id in self._journal.rebuild(self._table):
                self._remember(note, first_id)

    def call(self, method: str, request: Any) -> Any:
        started = time.perf_counter()
        with self._lock:
            reply = getattr(self, method)(request)
            calls, seconds = self.timings.get(method, (0, 0.0))
            self.timings[method] = calls + 1, seconds + time.perf_counter() - started
            if self._journal and method in ("Add", "Update"):
                with suppress(ReplayError):  # The call stands, and a later one tries again.
                    self._journal.check(self._table)
            return reply

    def is_healthy(self) -> bool:
        try:
            self._store.get([0])
        except ReplayError:
            return False
        return True

    def Add(self, request: wire.AddRequest) -> wire.AddReply:
        if len(request.writer) != 16:
            raise ReplayError("An insert names its writer with 16 random bytes.")
        sequence, first_id = self._writers.get(request.writer, (-1, 0))
        if request.sequence <= sequence:
            self._counts["repeated_inserts"] += 1
            return wire.AddReply(first_id=first_id)
        layout, chunks = Layout.from_wire(request.layout), list(request.chunks)
        if layout != (self._layout or layout):
            raise ReplayError(f"The items are {layout}, but this replay holds {self._layout}.")
        counts = np.frombuffer(request.counts, np.uint8)
        if not chunks or len(counts) != len(chunks) or not counts.all():
            raise ReplayError("An insert has one or more chunks, and a count above 0 for each.")
        items = int(counts.sum())
        decoded = (items + len(chunks) * (layout.window - 1)) * layout.row.itemsize
        if items > MAX_INSERT_ITEMS or decoded > MAX_INSERT_BYTES:
            raise ReplayError(
                f"The insert has {items:,} items and {decoded:,} decoded bytes. The limits are "
                f"{MAX_INSERT_ITEMS:,} and {MAX_INSERT_BYTES:,}."
            )
        if not self._limiter.may_insert(_LIMITER_SLACK):
            raise ReplayError(
                "The limiter holds inserts until more is sampled.", StatusCode.ABORTED
            )
        verify(chunks, counts, layout)
        if self._layout is None and self._config.max_bytes is None:
            self._require_room(footprint(np.array(list(map(len, chunks)))).sum() / items)
        priorities = _array(request.priorities, np.float32, "priorities")
        notes = self._journal.notes_for(request, self._table.next_id) if self._journal else None
        first_id = self._table.add(chunks, counts, priorities if len(priorities) else None, notes)
        if self._journal:
            self._journal.inserted(first_id, self._table)
        self._layout = layout
        self._limiter.inserted += items
        self._counts["received_bytes"] += sum(map(len, chunks))
        self._remember(request, first_id)
        self._warn_if_outgrown()
        return wire.AddReply(first_id=first_id)

    def Sample(self, request: wire.SampleRequest) -> wire.SampleReply:
        if not 1 <= request.count <= MAX_SAMPLES:
            raise ReplayError(f"A sample has 1 to {MAX_SAMPLES:,} items, not {request.count:,}.")
        # A journalled shard belongs to a run, whose learner holds the limiter.
        if self._layout is None or not (self._journal or self._limiter.may_sample()):
            raise ReplayError("Samples are held until more is added.", StatusCode.ABORTED)
        ids, probabilities, chunks, offsets = self._table.sample(request.count)
        self._limiter.sampled += len(ids)
        self._counts["sent_bytes"] += sum(map(len, chunks))
        return wire.SampleReply(
            layout=self._layout.to_wire(),
            chunks=chunks,
            offsets=offsets.tobytes(),
            ids=ids.tobytes(),
            probabilities=probabilities.tobytes(),
        )

    def Update(self, request: wire.UpdateRequest) -> wire.UpdateReply:
        ids = _array(request.ids, np.int64, "ids")
        priorities = _array(request.priorities, np.float32, "priorities")
        return wire.UpdateReply(dropped=self._table.update(ids, priorities))

    def Stats(self, request: wire.StatsRequest) -> wire.StatsReply:
        table = self._table
        if request.check_store:
            table.check_store()
        counts = {
            **table.counts,
            **self._counts,
            "size": table.next_id - table.first_id,
            "bytes": table.bytes,
            "max_bytes": self._config.max_bytes or self.room,
            "inserted": self._limiter.inserted,
            "sampled": self._limiter.sampled,
        }
        return wire.StatsReply(
            first_id=table.first_id, next_id=table.next_id, mass=table.mass, counts=counts
        )

    def ReadChunks(self, request: wire.ReadRequest) -> wire.ChunkPage:
        chunks, counts, first_ids, next_id = self._table.read_chunks(request.from_id, request.to_id)
        return wire.ChunkPage(
            layout=self._layout.to_wire() if self._layout else None,
            chunks=chunks,
            counts=counts.tobytes(),
            first_ids=first_ids.tobytes(),
            next_id=next_id,
        )

    def ReadPriorities(self, request: wire.ReadRequest) -> wire.PriorityPage:
        first_id, priorities = self._table.read_priorities(request.from_id, request.to_id)
        return wire.PriorityPage(first_id=first_id, priorities=priorities.tobytes())

    def _remember(self, insert: wire.AddRequest | wire.InsertNote, first_id: int) -> None:
        self._writers[insert.writer] = insert.sequence, first_id
        self._writers.move_to_end(insert.writer)
        if len(self._writers) > _WRITERS_REMEMBERED:
            self._writers.popitem(last=False)

    def _require_room(self, item_bytes: float) -> None:
        shards, steps = self._config.neighbours, self._config.steps_per_item
        if item_bytes * self._config.capacity > self.room:
            capacity, room = self._config.capacity * shards * steps, self.room * shards
            item_bytes /= steps
            raise ReplayError(
                f"At {item_bytes:,.0f} bytes each, a capacity of {capacity:,} needs "
                f"{item_bytes * capacity / 1e9:,.2f} GB, and there is room for {room / 1e9:,.2f} "
                f"in {self.place}. Lower capacity to {int(0.9 * room / item_bytes):,}, or set "
                "max_bytes to evict by size.",
                StatusCode.FAILED_PRECONDITION,
            )

    def _warn_if_outgrown(self) -> None:
        table, config = self._table, self._config
        size = table.next_id - table.first_id
        if table.counts["evicted"] and size < config.capacity and not config.max_bytes:
            if not self._warned:
                log.warning("Items have grown, and only %d fit in %s.", size, self.place)
            self._warned = True
