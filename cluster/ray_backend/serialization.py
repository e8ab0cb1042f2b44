"""What travels from an actor: measured, and compressed if it crosses machines."""

from collections.abc import Sequence
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray
from ray import cloudpickle

_LARGE_BYTES = 1 << 15


@dataclass(frozen=True)
class Serialized:
    small_parts: bytes
    # Ray hands arrays over without a copy. Bytes are compressed.
    large_parts: list[NDArray | bytes]

    @classmethod
    def of(cls, contents: Any, compress: bool) -> Serialized:
        large_parts: list[NDArray | bytes] = []

        def is_small(buffer: PickleBuffer) -> bool:
            data = buffer.raw()
            if data.nbytes < _LARGE_BYTES:
                return True
            # Images shrink many times over; floats hardly at all.
            shrinks = compress and memoryview(buffer).format == "B"
            large_parts.append(zstandard.compress(data, 1) if shrinks else np.asarray(data))
            return False

        return cls(cloudpickle.dumps(contents, protocol=5, buffer_callback=is_small), large_parts)

    @property
    def size(self) -> int:
        return len(self.small_parts) + sum(map(len, self.large_parts))

    def open(self) -> Any:
        parts = (zstandard.decompress(p) if isinstance(p, bytes) else p for p in self.large_parts)
        return cloudpickle.loads(self.small_parts, buffers=parts)


class Answer(NamedTuple):
    packet: Serialized
    size: int  # With the arrays, if they travel apart
    steps_so_far: int  # In the actor's whole life
    warnings: Sequence[str]
