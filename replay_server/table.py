"""The index of one shard: which items it holds, in which chunks, and with what priorities."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from replay_server.errors import ReplayError
from replay_server.stores import Store
from replay_server.sum_tree import SumTree

INDEX_BYTES_PER_ITEM = 18
MAX_FETCH_BYTES = 240 << 20
_PAGE_ITEMS, _PAGE_BYTES = 1 << 17, 32 << 20
# Items of priority zero are as good as never drawn, unless there are no others.
_LEAST_MASS = 1e-100
_SHARE_SHED = 0.05


def footprint(sizes: NDArray) -> NDArray[np.int64]:
    """What chunks of these sizes take in a store, with its keys and its allocator's rounding."""
    return np.where(sizes > 0, sizes.astype(np.int64) * 9 // 8 + 100, 0)


def checked_priorities(priorities: NDArray, count: int) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        values = priorities.astype(np.float32, copy=False)
    if values.shape != (count,):
        raise ReplayError(f"{count} items need as many priorities, not {list(values.shape)}.")
    if len(bad := priorities[~((values >= 0) & (values < np.inf))]):
        raise ReplayError(f"A priority is {bad[0]}. They must lie between 0 and 3e38.")
    return values


class Table:
    """Holds the items with ids from `first_id` up to `next_id`, in a ring. Not thread-safe."""

    def __init__(
        self, store: Store, capacity: int, max_bytes: int, alpha: float, first_id: int, seed: int
    ) -> None:
        self.first_id = self.next_id = self._origin = first_id
        self.bytes = self._largest = self._most_items = 0
        self.counts: Counter[str] = Counter(evicted=0, dropped_updates=0, lost=0)
        self._store, self._capacity, self._max_bytes = store, capacity, max_bytes
        self._alpha, self._rng = alpha, np.random.default_rng(seed)
        self._tree = SumTree(capacity)
        self._priorities, self._highest = np.zeros(capacity, np.float32), 1.0
        self._offsets = np.zeros(capacity, np.uint8)  # From the first item of the chunk
        self._sizes = np.zeros(capacity, np.uint32)  # Of the chunk, at its last item; else 0
        self._unwanted: list[int] = []  # Evicted chunks that the store has yet to delete

    @property
    def mass(self) -> float:
        return self._tree.total

    def add(
        self,
        chunks: Sequence[bytes],
        counts: NDArray,
        priorities: NDArray | None,
        notes: Mapping[str, bytes] | None = None,
    ) -> int:
        """Append items, evicting the oldest as needed, and return the id of the first."""
        start, ends = self.next_id, counts.cumsum(dtype=np.int64)
        if priorities is not None:
            priorities = checked_priorities(priorities, int(ends[-1]))
        sizes = np.fromiter(map(len, chunks), np.uint32)
        if footprint(sizes).max() > self._max_bytes:
            raise ReplayError(f"One chunk is larger than the replay's {self._max_bytes:,} bytes.")
        keys = (start + ends - counts).tolist()
        # Earlier ones would be evicted by the rest at once.
        (kept,) = (ends > ends[-1] - self._capacity).nonzero()
        self._put({keys[i]: chunks[i] for i in kept.tolist()}, notes)
        self.adopt(start, counts, sizes, priorities)
        return start

    def adopt(
        self, start: int, counts: NDArray, chunk_sizes: NDArray, priorities: NDArray | None
    ) -> None:
        """Index chunks that are in the store already, and whose first item has the id `start`."""
        if start != self.next_id:  # Ids are consecutive, so what lies before a gap must go.
            self._evict_before(self.next_id)
            self.first_id = self.next_id = start
        ends = counts.cumsum(dtype=np.int64)
        count, firsts = int(ends[-1]), ends - counts
        if priorities is None:
            priorities = np.full(count, self._highest, np.float32)
        sizes = np.zeros(count, np.uint32)
        sizes[ends - 1] = chunk_sizes
        skipped = max(0, count - self._capacity)
        self._evict_before(min(start, start + count - self._capacity))
        if skipped:
            self.first_id += skipped
            self.counts["evicted"] += skipped
        self.next_id += count
        slots = self._slots(np.arange(start + skipped, self.next_id))
        self._offsets[slots] = (np.arange(count) - firsts.repeat(counts))[skipped:]
        self._sizes[slots] = sizes[skipped:]
        self.bytes += int(footprint(sizes[skipped:]).sum())
        self._largest = max(self._largest, int(sizes.max()))
        self._prioritize(slots, priorities[skipped:])
        while self.bytes > self._max_bytes:
            oldest = np.arange(self.first_id, min(self.first_id + max(count, 256), self.next_id))
            freed = footprint(self._sizes[self._slots(oldest)]).cumsum()
            enough = min(int(freed.searchsorted(self.bytes - self._max_bytes)), len(oldest) - 1)
            self._evict_before(int(oldest[enough]) + 1)
        self._delete_unwanted()
        self._most_items = max(self._most_items, self.next_id - self.first_id)

    def check_store(self) -> None:
        """Notice at once that the store has been emptied, and not only at the next sample."""
        slot = self._slots(self.first_id)
        is_there = self._store.has([self.first_id - int(self._offsets[slot])])[0]
        if self.first_id < self.next_id and not is_there:
            self._drop_missing()

    def sample(self, count: int) -> tuple[NDArray, NDArray, list[bytes], NDArray]:
        """Draw with replacement: ids, probabilities, chunks, and offsets within those.

        It draws fewer than `count` if that many might not fit in one reply.
        """
        count = min(count, max(1, MAX_FETCH_BYTES // max(1, self._largest)))
        while mass := self.mass:
            targets = self._rng.random(count) * mass
            if not self._alpha and mass == self.next_id - self.first_id:  # Each has a mass of 1.
                slots = self._slots(self.first_id + targets.astype(np.int64))
            else:
                slots = self._tree.find(targets)
            ids = self.first_id + (slots - self._slots(self.first_id)) % self._capacity
            offsets = self._offsets[slots]
            chunks = self._store.get((ids - offsets).tolist())
            if None not in chunks:
                return ids, self._tree.get(slots) / mass, chunks, offsets  # type: ignore[return-value]
            self._drop_missing()
        raise ReplayError("The replay is empty.", StatusCode.ABORTED)

    def update(self, ids: NDArray, priorities: NDArray) -> int:
        """Set priorities. Return how many of the ids have been evicted, and were passed over."""
        priorities = checked_priorities(priorities, len(ids))
        if len(ids) and ids.max() >= self.next_id:
            raise ReplayError("An id has never been given out. Pass those that a sample had.")
        slots = self._slots(ids)
        held = (ids >= self.first_id) & (self._tree.get(slots) > 0)
        self._prioritize(slots[held], priorities[held])
        self.counts["dropped_updates"] += (dropped := int(len(ids) - held.sum()))
        return dropped

    def read_chunks(self, from_id: int, to_id: int) -> tuple[list[bytes], NDArray, NDArray, int]:
        """A page of the chunks that end in this range: their counts, first ids, and its end."""
        page = self._page(from_id, to_id, _PAGE_ITEMS)
        ends, keys, sizes = self._chunks_ending_in(page)
        taken = int(sizes.cumsum(dtype=np.int64).searchsorted(_PAGE_BYTES)) + 1
        chunks = self._store.get(keys[:taken].tolist()) if len(keys) else []
        found = np.flatnonzero([chunk is not None for chunk in chunks])
        next_id = ends[taken - 1] + 1 if taken < len(ends) else page[-1] + 1 if len(page) else to_id
        counts = (ends - keys + 1)[found].astype(np.uint8)
        return list(filter(None, chunks)), counts, keys[found], int(next_id)

    def read_priorities(self, from_id: int, to_id: int) -> tuple[int, NDArray]:
        """A page of priorities in this range, and the id of its first."""
        page = self._page(from_id, to_id, _PAGE_BYTES // 16)
        return max(from_id, self.first_id), self._priorities[self._slots(page)]

    def _put(self, chunks: Mapping[int, bytes], notes: Mapping[str, bytes] | None) -> None:
        """A full store gets room from the oldest items, but never from more than half of them."""
        while True:
            try:
                return self._store.put(chunks, notes)
            except ReplayError as error:
                size = self.next_id - self.first_id
                if error.status != StatusCode.RESOURCE_EXHAUSTED or 2 * size <= self._most_items:
                    raise
            self._lose_before(self.first_id + math.ceil(size * _SHARE_SHED))

    def _lose_before(self, first_id: int) -> None:
        evicted, ids = self.counts["evicted"], np.arange(self.first_id, first_id)
        self.counts["lost"] += int(np.count_nonzero(self._tree.get(self._slots(ids))))
        self._evict_before(first_id)
        self.counts["evicted"] = evicted
        self._delete_unwanted()

    def _slots(self, ids: NDArray | int) -> NDArray:
        return np.asarray(np.remainder(ids - self._origin, self._capacity))

    def _page(self, from_id: int, to_id: int, most: int) -> NDArray[np.int64]:
        begin = max(from_id, self.first_id)
        return np.arange(begin, max(begin, min(to_id, self.next_id, begin + most)))

    def _chunks_ending_in(self, ids: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Their last ids, keys and sizes."""
        ends = ids[self._sizes[self._slots(ids)] > 0]
        slots = self._slots(ends)
        return ends, ends - self._offsets[slots], self._sizes[slots]

    def _prioritize(self, slots: NDArray, priorities: NDArray) -> None:
        self._priorities[slots] = priorities
        self._highest = float(priorities.max(initial=self._highest))
        self._tree.set(slots, np.maximum(priorities.astype(float) ** self._alpha, _LEAST_MASS))

    def _evict_before(self, first_id: int) -> None:
        """A chunk goes with its last item."""
        if first_id > self.first_id:
            ids = np.arange(self.first_id, first_id)
            _, keys, sizes = self._chunks_ending_in(ids)
            self._unwanted += keys.tolist()
            self._tree.set(self._slots(ids), 0.0)
            self.bytes -= int(footprint(sizes).sum())
            self.first_id = first_id
            self.counts["evicted"] += len(ids)

    def _delete_unwanted(self) -> None:
        try:
            self._store.delete(self._unwanted)
        except ReplayError:
            return  # The insert stands, and the next one tries again.
        self._unwanted.clear()

    def _drop_missing(self) -> None:
        """Never draw again the items whose chunks have vanished from the store."""
        for begin in range(self.first_id, self.next_id, _PAGE_ITEMS):
            ids = self._page(begin, self.next_id, _PAGE_ITEMS)
            slots = self._slots(ids)
            keys, which = np.unique(ids - self._offsets[slots], return_inverse=True)
            gone = slots[~np.array(self._store.has(keys.tolist()))[which]]
            self.counts["lost"] += int(np.count_nonzero(self._tree.get(gone)))
            self._tree.set(gone, 0.0)
            if begin == self.first_id:
                alive = ids[self._tree.get(slots) > 0]
                self._lose_before(int(alive[0] if len(alive) else ids[-1] + 1))
