"""Notes that a shard keeps in Redis beside its chunks, so that a successor can rebuild the index.

An insert's note is written with its chunks, all or none, before the insert is acknowledged.
Priorities change all the time, and so are only noted now and then, a page at a time.
"""

import time
from collections import deque
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from replay_server import replay_pb2 as wire
from replay_server.chunks import Layout
from replay_server.stores import RedisStore
from replay_server.table import Table

_PAGE_IDS, _PAGE_EVERY_S = 1 << 16, 0.5


class Journal:
    def __init__(self, store: RedisStore) -> None:
        self._store, self._inserts = store, deque[tuple[int, int]]()  # First and next ids
        self._pages: set[int] = set()
        self._page, self._paged_at = 0, time.monotonic()

    def notes_for(self, request: wire.AddRequest, first_id: int) -> dict[str, bytes]:
        sizes = np.fromiter(map(len, request.chunks), np.uint32).tobytes()
        note = wire.InsertNote(
            writer=request.writer,
            sequence=request.sequence,
            counts=request.counts,
            sizes=sizes,
            priorities=request.priorities,
        )
        return {
            f"insert:{first_id}": note.SerializeToString(),
            "layout": request.layout.SerializeToString(),
        }

    def inserted(self, first_id: int, table: Table) -> None:
        self._inserts.append((first_id, table.next_id))

    def check(self, table: Table) -> None:
        """If it is time, note the next page of priorities, and delete notes on evicted items."""
        if time.monotonic() - self._paged_at < _PAGE_EVERY_S:
            return
        self._paged_at, self._page = time.monotonic(), self._page + 1
        if not table.first_id // _PAGE_IDS <= self._page <= (table.next_id - 1) // _PAGE_IDS:
            self._page = table.first_id // _PAGE_IDS
        first_id, values = table.read_priorities(
            self._page * _PAGE_IDS, (self._page + 1) * _PAGE_IDS
        )
        page = wire.PriorityPage(first_id=first_id, priorities=values.tobytes())
        self._store.put({}, {f"priorities:{self._page}": page.SerializeToString()})
        self._pages.add(self._page)

        pages = {page for page in self._pages if page < table.first_id // _PAGE_IDS}
        inserts = list(takewhile(lambda ids: ids[1] <= table.first_id, self._inserts))
        names = [f"priorities:{page}" for page in pages] + [f"insert:{ids[0]}" for ids in inserts]
        self._store.delete_notes(names)
        self._pages -= pages
        for _ in inserts:
            self._inserts.popleft()

    def layout(self) -> Layout | None:
        found = self._store.notes("layout").get("")
        return Layout.from_wire(wire.Layout.FromString(found)) if found else None

    def rebuild(self, table: Table) -> Iterator[tuple[wire.InsertNote, int]]:
        """Index what a predecessor stored, and give each of its inserts with its first id."""
        notes = {int(first_id): note for first_id, note in self._store.notes("insert:").items()}
        for first_id in sorted(notes):
            note = wire.InsertNote.FromString(notes.pop(first_id))
            counts = np.frombuffer(note.counts, np.uint8)
            sizes = np.frombuffer(note.sizes, np.uint32)
            priorities = np.frombuffer(note.priorities, np.float32) if note.priorities else None
            table.adopt(first_id, counts, sizes, priorities)
            self.inserted(first_id, table)
            yield note, first_id
        for number, data in self._store.notes("priorities:").items():
            page = wire.PriorityPage.FromString(data)
            values = np.frombuffer(page.priorities, np.float32)[
                : max(0, table.next_id - page.first_id)
            ]
            table.update(page.first_id + np.arange(len(values)), values)
            self._pages.add(int(number))
        table.counts["evicted"] = table.counts["dropped_updates"] = 0  # They were counted before.
