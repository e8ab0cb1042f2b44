"""Saving a replay to a folder, and filling one from it.

Chunks never change, so each is written once, into a segment that later snapshots refer to too.
Only the priorities are written every time. A snapshot's manifest is plain data for its owner.
"""

import logging
import os
import uuid
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from replay_server import replay_pb2 as wire
from replay_server.chunks import Layout
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError

FORMAT_VERSION = 1
Manifest = dict[str, Any]
# A file's name and checksum, and the ids from which and up to which it holds something.
Entry = dict[str, Any]
log = logging.getLogger("troupe")


def files_of(manifest: Manifest) -> list[str]:
    shards = manifest["shards"]
    return [entry["file"] for shard in shards for entry in shard["segments"] + shard["priorities"]]


class Snapshots:
    def __init__(self, client: ReplayClient, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._segments: list[list[Entry]] = [[] for _ in range(client.shard_count)]

    def save(self) -> Manifest:
        """Write what is new. Inserts may go on meanwhile."""
        shards: list[dict[str, Any]] = []
        for shard, stats in enumerate(self._client.shard_stats()):
            segments = [each for each in self._segments[shard] if each["to_id"] > stats.first_id]
            priorities = self._save_priorities(shard, stats)
            from_id = segments[-1]["to_id"] if segments else stats.first_id
            while from_id < stats.next_id:
                request = wire.ReadRequest(from_id=from_id, to_id=stats.next_id)
                page = self._client.call(shard, "ReadChunks", request)
                arrays: dict[str, NDArray] = {
                    "layout": np.frombuffer(page.layout.SerializeToString(), np.uint8),
                    "chunks": np.frombuffer(b"".join(page.chunks), np.uint8),
                    "sizes": np.fromiter(map(len, page.chunks), np.uint32),
                    "counts": np.frombuffer(page.counts, np.uint8),
                    "first_ids": np.frombuffer(page.first_ids, np.int64),
                }
                segments.append(self._write(arrays, from_id, page.next_id))
                from_id = page.next_id
            ids = {"first_id": stats.first_id, "next_id": stats.next_id}
            shards.append(ids | {"segments": segments, "priorities": priorities})
        # Only now: the files of a snapshot that failed are in no manifest, and get deleted.
        self._segments = [shard["segments"] for shard in shards]
        return {"format": FORMAT_VERSION, "shards": shards}

    def forget(self, shard: int) -> None:
        """This shard has lost its items, so the next snapshot shares no file with the last."""
        self._segments[shard] = []

    def restore(self, manifest: Manifest, only: int | None = None) -> int:
        """Add a snapshot's items, under new ids, and return how many.

        Capacity and shards may have changed. With `only`, just that shard gets its share.
        """
        if manifest["format"] > FORMAT_VERSION:
            raise ReplayError(
                f"The saved replay has format {manifest['format']}, and this troupe reads up to "
                f"{FORMAT_VERSION}. Upgrade troupe."
            )
        shards, added = self._client.shard_count, 0
        for shard, saved in enumerate(manifest["shards"]):
            if only not in (None, shard % shards):
                continue
            first_id = saved["first_id"]
            target = shard if len(manifest["shards"]) == shards else only
            priorities = np.ones(saved["next_id"] - first_id, np.float32)
            for entry in saved["priorities"]:
                if arrays := self._read(entry, "its priorities start afresh"):
                    page = np.s_[entry["from_id"] - first_id : entry["to_id"] - first_id]
                    priorities[page] = arrays["priorities"]
            for entry in saved["segments"]:
                if arrays := self._read(entry, "the replay goes on without its transitions"):
                    added += self._add(arrays, first_id, priorities, target)
        return added

    def _add(
        self, segment: dict[str, NDArray], first_id: int, priorities: NDArray, shard: int | None
    ) -> int:
        ends = segment["sizes"].cumsum(dtype=np.int64)
        (held,) = (segment["first_ids"] + segment["counts"] > first_id).nonzero()
        if not len(held):
            return 0
        bounds = zip((ends - segment["sizes"])[held].tolist(), ends[held].tolist(), strict=True)
        data, counts = segment["chunks"].tobytes(), segment["counts"][held]
        before = counts.cumsum(dtype=np.int64) - counts
        places = (segment["first_ids"][held] - first_id - before).repeat(counts)
        places += np.arange(len(places))
        self._client.add_chunks(
            Layout.from_wire(wire.Layout.FromString(segment["layout"].tobytes())),
            [data[begin:end] for begin, end in bounds],
            counts,
            # The oldest chunk may begin with evicted items, which will be the first to go again.
            np.where(places >= 0, priorities.take(places, mode="clip"), 0),
            shard,
        )
        return len(places)

    def _save_priorities(self, shard: int, stats: wire.StatsReply) -> list[Entry]:
        entries, from_id = [], stats.first_id
        while from_id < stats.next_id:
            request = wire.ReadRequest(from_id=from_id, to_id=stats.next_id)
            page = self._client.call(shard, "ReadPriorities", request)
            priorities = np.frombuffer(page.priorities, np.float32)
            from_id = page.first_id + len(priorities)
            entries.append(self._write({"priorities": priorities}, page.first_id, from_id))
        return entries

    def _write(self, arrays: dict[str, NDArray], from_id: int, to_id: int) -> Entry:
        data = safetensors.numpy.save(arrays, {"format": str(FORMAT_VERSION)})
        name = f"{uuid.uuid4().hex}.safetensors"
        self._folder.mkdir(exist_ok=True)
        with (self._folder / name).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return {"file": name, "crc32": zlib.crc32(data), "from_id": from_id, "to_id": to_id}

    def _read(self, entry: Entry, consequence: str) -> dict[str, NDArray] | None:
        path = self._folder / Path(entry["file"]).name
        try:
            data = path.read_bytes()
            if zlib.crc32(data) == entry["crc32"]:
                return safetensors.numpy.load(data)
            cause: str | None = "its checksum does not match"
        except OSError as error:
            cause = error.strerror
        log.warning("%s is damaged (%s); %s.", path, cause, consequence)
        return None
