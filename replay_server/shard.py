"""One shard of the service: it checks each request, and answers from its table."""

import logging
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from grpc import StatusCode
from numpy.typing import DTypeLike, NDArray

from replay_server import replay_pb2 as wire
from replay_server.chunks import Layout, verify
from replay_server.errors import ReplayError
from replay_server.limiter import Limiter
from replay_server.private_redis import find_redis, private_redis
from replay_server.stores import MemoryStore, RedisStore, Store, free_memory
from replay_server.table import INDEX_BYTES_PER_ITEM, Table, footprint

MAX_SAMPLES, MAX_INSERT_ITEMS, MAX_INSERT_BYTES = 1 << 16, 1 << 22, 1 << 30
MAX_ALPHA = 4
_WRITERS_REMEMBERED = 1 << 16
_LIMITER_SLACK = 1000
_USABLE_MEMORY = 0.7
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
    seed: int | None = None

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


def choose_store(store: str, has_url: bool) -> Literal["redis", "memory"]:
    return (
        "redis" if store == "redis" or (store == "auto" and (has_url or find_redis())) else "memory"
    )


def _array(data: bytes, dtype: DTypeLike, name: str) -> NDArray:
    if len(data) % np.dtype(dtype).itemsize:
        raise ReplayError(f"{name} has {len(data)} bytes, which is no array of {np.dtype(dtype)}.")
    return np.frombuffer(data, dtype)


class Shard:
    """Its methods are the calls of `replay.proto`. It never waits, so no call can block another."""

    def __init__(self, config: ShardConfig, store: Store, room: int, place: str) -> None:
        """`room` is the bytes that the store may take, and `place` says where it is."""
        self.place, self._config, self._store, self._room = place, config, store, room
        # Ids follow the clock, so that a restarted server does not give out old ones again.
        first_id = time.time_ns() // 100
        seed = secrets.randbits(63) if config.seed is None else config.seed
        max_bytes = config.max_bytes or room
        self._table = Table(store, config.capacity, max_bytes, config.alpha, first_id, seed)
        self._limiter = Limiter(config.min_size, config.samples_per_insert)
        self._layout: Layout | None = None
        self._writers: OrderedDict[bytes, tuple[int, int]] = OrderedDict()
        self._repeats, self._warned = 0, False
        self._lock = threading.Lock()

    def call(self, method: str, request: Any) -> Any:
        with self._lock:
            return getattr(self, method)(request)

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
            self._repeats += 1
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
        first_id = self._table.add(chunks, counts, priorities if len(priorities) else None)
        self._layout = layout
        self._limiter.inserted += items
        self._writers[request.writer] = request.sequence, first_id
        self._writers.move_to_end(request.writer)
        if len(self._writers) > _WRITERS_REMEMBERED:
            self._writers.popitem(last=False)
        self._warn_if_outgrown()
        return wire.AddReply(first_id=first_id)

    def Sample(self, request: wire.SampleRequest) -> wire.SampleReply:
        if not 1 <= request.count <= MAX_SAMPLES:
            raise ReplayError(f"A sample has 1 to {MAX_SAMPLES:,} items, not {request.count:,}.")
        if self._layout is None or not self._limiter.may_sample():
            raise ReplayError("Samples are held until more is added.", StatusCode.ABORTED)
        ids, probabilities, chunks, offsets = self._table.sample(request.count)
        self._limiter.sampled += request.count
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
        counts = dict(table.counts) | {
            "size": table.next_id - table.first_id,
            "bytes": table.bytes,
            "inserted": self._limiter.inserted,
            "sampled": self._limiter.sampled,
            "repeated_inserts": self._repeats,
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

    def _require_room(self, item_bytes: float) -> None:
        shards = self._config.neighbours
        if item_bytes * self._config.capacity > self._room:
            capacity, room = self._config.capacity * shards, self._room * shards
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


@contextmanager
def open_shard(config: ShardConfig) -> Iterator[Shard]:
    """A shard with its store, which is emptied or stopped when the block ends."""
    free = int(_USABLE_MEMORY * free_memory() / config.neighbours)
    local_room = free - INDEX_BYTES_PER_ITEM * config.capacity
    if local_room <= 0:
        raise ReplayError(
            f"A capacity of {config.capacity * config.neighbours:,} needs more memory than this "
            f"machine has, for its index alone ({INDEX_BYTES_PER_ITEM} bytes each). Lower capacity."
        )
    with ExitStack() as stack:
        store: Store
        if choose_store(config.store, bool(config.redis_url)) == "memory":
            store, room, place = MemoryStore(), local_room, "memory"
        elif config.redis_url:
            store = RedisStore(config.redis_url, config.redis_password)
            stack.callback(_empty, store)
            room, place = int(_USABLE_MEMORY * store.room() / config.neighbours), store.name
        else:
            url = stack.enter_context(private_redis(int(free / _USABLE_MEMORY)))
            store, room, place = RedisStore(url), local_room, "a private Redis"
        if (config.max_bytes or 0) > room / _USABLE_MEMORY:
            raise ReplayError(
                f"max_bytes is more than the {config.neighbours * room / _USABLE_MEMORY:,.0f} "
                f"bytes that are free in {place}. Lower it."
            )
        yield Shard(config, store, room, place)


def _empty(store: RedisStore) -> None:
    try:
        store.close()
    except ReplayError as error:
        log.warning("%s The keys %s* are left in it.", error, store.prefix.decode())
