"""Chunks: short runs of rows, compressed together and never changed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from replay_server import replay_pb2 as wire
from replay_server.errors import ReplayError

MAX_ITEM_BYTES, MAX_FIELDS, MAX_AXES = 64 << 20, 256, 16
MAX_CHUNK_BYTES = 2 * MAX_ITEM_BYTES
_CHUNK_ITEMS = 8
# Small enough to stay in the CPU's cache between being decoded and being copied out.
_DECODED_AT_ONCE = 1 << 20
_SMALL_ITEM_BYTES = 1024
_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}


@dataclass(frozen=True)
class Layout:
    """A row has one value of each (name, dtype, shape). An item is `window` consecutive rows."""

    fields: tuple[tuple[str, str, tuple[int, ...]], ...]
    window: int

    def __post_init__(self) -> None:
        names = [name for name, _, _ in self.fields]
        if not (all(isinstance(name, str) and name for name in names) and self.window >= 1):
            raise ReplayError("Every field needs a name that is text, and the window is 1 or more.")
        if not 1 <= len(set(names)) == len(names) <= MAX_FIELDS:
            raise ReplayError(f"An item has 1 to {MAX_FIELDS} fields, with distinct names.")
        size = 0
        for name, dtype, shape in self.fields:
            if dtype not in _DTYPES or len(shape) > MAX_AXES or 0 in shape:
                raise ReplayError(
                    f"{name!r} is {dtype}{list(shape)}. A field holds numbers or booleans, in at "
                    f"most {MAX_AXES} axes of which none is empty."
                )
            size += self.window * math.prod(shape) * np.dtype(dtype).itemsize
        if size > MAX_ITEM_BYTES:
            raise ReplayError(f"An item has {size:,} bytes, over the limit of {MAX_ITEM_BYTES:,}.")

    @classmethod
    def of(cls, streams: Mapping[str, NDArray], window: int) -> Layout:
        """The layout of arrays [streams, rows, ...]."""
        fields = ((name, array.dtype.name, array.shape[2:]) for name, array in streams.items())
        return cls(tuple(sorted(fields, key=lambda field: str(field[0]))), window)

    @classmethod
    def from_wire(cls, layout: wire.Layout) -> Layout:
        return cls(tuple((f.name, f.dtype, tuple(f.shape)) for f in layout.fields), layout.window)

    def to_wire(self) -> wire.Layout:
        fields = [wire.Field(name=name, dtype=kind, shape=axes) for name, kind, axes in self.fields]
        return wire.Layout(fields=fields, window=self.window)

    def __str__(self) -> str:
        fields = ", ".join(f"{name}: {dtype}{list(shape)}" for name, dtype, shape in self.fields)
        return f"{{{fields}}}" + (f" in windows of {self.window}" if self.window > 1 else "")

    @cached_property
    def row(self) -> np.dtype:
        return np.dtype(list(self.fields), align=True)

    @property
    def chunk_items(self) -> int:
        """Every sample fetches a whole chunk, so large items share one only if they share rows."""
        room = (1 << 20 if self.window > 1 else 8 << 10) // self.row.itemsize
        return max(1, min(_CHUNK_ITEMS, room))

    @property
    def level(self) -> int:
        """Of compression. Entropy coding saves little on floats, and is most of their decoding."""
        columns = (self.row[name] for name, _, _ in self.fields)
        floats = sum(column.itemsize for column in columns if column.base.kind == "f")
        return -1 if 2 * floats > self.row.itemsize else 3

    def decoded_size(self, count: int) -> int:
        return (count + self.window - 1) * self.row.itemsize


def encode(
    streams: Mapping[str, NDArray], layout: Layout, keep: NDArray[np.bool_]
) -> tuple[list[bytes], NDArray[np.uint8]]:
    """Cut arrays [S, R, ...] into chunks, and count the items in each.

    `keep` [S, R - window + 1] says at which rows an item begins.
    """
    compress, most = zstandard.ZstdCompressor(layout.level).compress, layout.chunk_items
    rows = np.zeros(keep.shape[1] + layout.window - 1, layout.row)  # Zeros, for the padding
    data, row_size = rows.view(np.uint8).data, layout.row.itemsize
    chunks, counts = [], []
    for stream, edges in enumerate(np.diff(keep, prepend=False, append=False)):
        for name, array in streams.items():
            rows[name] = array[stream]
        for begin, end in edges.nonzero()[0].reshape(-1, 2).tolist():
            for first in range(begin, end, most):
                counts.append(min(most, end - first))
                chunks.append(compress(data[first * row_size :][: layout.decoded_size(counts[-1])]))
    return chunks, np.array(counts, np.uint8)


def verify(chunks: Sequence[bytes], counts: NDArray, layout: Layout) -> None:
    """Refuse chunks that would not decode to their items, so that none can spoil a sample."""
    decompressor = zstandard.ZstdDecompressor()
    for index, (chunk, count) in enumerate(zip(chunks, counts.tolist(), strict=True)):
        try:
            claimed, due = zstandard.frame_content_size(chunk), layout.decoded_size(count)
            if claimed != due or due > MAX_CHUNK_BYTES:
                raise ReplayError(
                    f"Chunk {index} claims {claimed:,} decoded bytes. Its {count} items take "
                    f"{due:,}, and the limit is {MAX_CHUNK_BYTES:,}."
                )
            decompressor.decompress(chunk, allow_extra_data=False)
        except zstandard.ZstdError as error:
            raise ReplayError(f"Chunk {index} is not one whole zstd frame ({error}).") from error


def decode(chunks: list[bytes], offsets: bytes, layout: Layout) -> dict[str, NDArray]:
    """The items that begin at these rows of these chunks, as arrays [items, window, ...]."""
    items = np.empty((len(chunks), layout.window), layout.row)
    out, row_size, size = items.view(np.uint8).ravel().data, items.itemsize, items.strides[0]
    # One call for many chunks lets go of the GIL once, which matters beside a training thread.
    decompress = zstandard.ZstdDecompressor().multi_decompress_to_buffer
    together = max(1, _DECODED_AT_ONCE // layout.decoded_size(layout.chunk_items))
    for first in range(0, len(chunks), together):
        decoded = decompress([*chunks[first : first + together]])
        places = offsets[first : first + together]
        if size <= _SMALL_ITEM_BYTES:  # Copying all is quicker than a loop, which holds the GIL.
            parts: list[Any] = list(decoded)  # type: ignore[call-overload]
            sizes = np.fromiter(map(len, parts), int) // row_size
            starts = sizes.cumsum() - sizes + np.frombuffer(places, np.uint8)
            rows = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, row_size)
            wanted = rows.take(starts[:, None] + np.arange(layout.window), 0)
            out[first * size : (first + len(parts)) * size] = wanted.ravel().data
            continue
        for i, offset in enumerate(places):
            source, target = offset * row_size, (first + i) * size
            out[target : target + size] = memoryview(decoded[i])[source : source + size]  # type: ignore[arg-type]
    return {name: items[name] for name, _, _ in layout.fields}
