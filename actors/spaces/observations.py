"""From an env's observations to a network's inputs.

Whatever its space, an observation is encoded as one array, with its action mask if it has one. So
unrolls, batches and the replay know nothing of Dicts or masks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise, starmap
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError
from actors.settings import Channels
from actors.spaces.descriptions import Description, Path, leaves

MAX_FEATURES = 1 << 25
MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Part:
    path: Path
    description: Description
    size: int
    image: tuple[int, int, int] | None  # Channels, height and width, if it is treated as one
    has_channels_last: bool = False

    @cached_property
    def options(self) -> tuple[NDArray, NDArray]:
        """For each one-hot feature of choices: its axis, and the value that it stands for."""
        sizes, starts = self.description["sizes"], self.description["starts"]
        values = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
        return np.arange(len(sizes)).repeat(sizes), np.concatenate(values)

    @cached_property
    def is_bytes(self) -> bool:
        return self.image is not None and self.description["dtype"] == "uint8"

    def decode(self, data: NDArray) -> NDArray:
        """A batch of its values as the env gave them, from its bytes of encoded observations."""
        described, values = self.description, data.copy()
        values = values if self.is_bytes else values.view(np.float32)
        if described["kind"] == "choices":
            count = len(described["sizes"])
            shape = described.get("axes", [count] if count > 1 else [])
            return self.options[1][values.nonzero()[1]].reshape(len(values), *shape)
        shape = described["shape"]
        if self.has_channels_last:
            values = np.moveaxis(values.reshape(-1, shape[-1], *shape[-3:-1]), 1, -1)
        return values.reshape(len(data), *shape).astype(described["dtype"])


class ImageSpan(NamedTuple):
    """Where an image lies in a flat input."""

    where: slice
    shape: tuple[int, int, int]
    is_bytes: bool


def _has_channels_last(shape: list[int], channels: Channels) -> bool:
    if len(shape) < 3 or channels == "first":
        return False
    first, middle, last = shape[-3:]
    if channels == "auto" and (first == middle) != (middle == last):
        return first == middle  # Two equal axes are the picture.
    return channels == "last" or last < first


def _part(path: Path, description: Description, min_side: int | None, channels: Channels) -> Part:
    if description["kind"] == "choices":
        return Part(path, description, sum(description["sizes"]), None)
    shape, is_bytes = description["shape"], description["dtype"] == "uint8"
    is_last = _has_channels_last(shape, channels)
    size, sides = math.prod(shape), shape[-3:-1] if is_last else shape[-2:]
    if is_bytes and not path and len(shape) in (2, 3):
        is_image = sorted(shape)[-2] > 4
    else:  # Two axes of floats are more often a table than a picture.
        is_image = bool(min_side and len(shape) >= 3 - is_bytes and min(sides) >= min_side)
    image = (size // math.prod(sides), sides[0], sides[1]) if is_image else None
    return Part(path, description, size, image, is_image and is_last)


def _flatten(part: Part, values: Any, count: int) -> NDArray:
    if part.description["kind"] == "choices":
        axes, options = part.options
        one_hot = np.asarray(values).reshape(count, axes[-1] + 1)[:, axes] == options
        if np.count_nonzero(one_hot) != count * (axes[-1] + 1):
            raise ValueError(f"The observation {values} lies outside the env's space.")
        return one_hot.astype(np.float32)
    array = np.array(values, np.uint8 if part.is_bytes else np.float32)
    if part.has_channels_last:
        array = np.moveaxis(array.reshape(count, *part.description["shape"]), -1, -3)
    return array.reshape(count, *part.image or [part.size])


class ObservationCodec:
    """The network's input has `shape`: that of a lone uint8 image, or else flat.

    A flat input has the plain features first, and then the `images`, channel by channel. Encoded,
    uint8 pixels stay bytes, and any floats beside them are packed as bytes too.
    """

    def __init__(
        self,
        description: Description,
        min_side: int | None = None,
        mask_size: int = 0,
        channels: Channels = "auto",
    ) -> None:
        """Without a `min_side` for convolutions, only a lone uint8 image counts as an image."""
        parts = [_part(path, leaf, min_side, channels) for path, leaf in leaves(description)]
        self.parts = sorted(parts, key=lambda part: (part.image is not None, part.is_bytes))
        self._description = description
        self.mask_size, self._size = mask_size, sum(part.size for part in parts)
        self.holds_mask = any(part.path[:1] == (MASK_KEY,) for part in parts)
        if not 1 <= self._size <= MAX_FEATURES:
            raise InputError(
                f"One observation has {self._size:,} values, and troupe serves 1 to "
                f"{MAX_FEATURES:,}. Wrap the env to change that."
            )
        self._floats = sum(part.size for part in parts if not part.is_bytes)
        first = parts[0]
        self.is_image = first.is_bytes and not first.path and len(first.description["shape"]) < 4
        self.shape: tuple[int, ...] = (
            first.image if self.is_image and first.image else (self._size,)
        )
        ends = np.cumsum([part.size for part in self.parts]).tolist()
        self.images = [
            ImageSpan(slice(end - part.size, end), part.image, part.is_bytes)
            for part, end in zip(self.parts, ends, strict=True)
            if part.image
        ]
        self._is_packed = self._floats < self._size
        self.nbytes = self._size + 3 * self._floats + mask_size * (1 if self._is_packed else 4)
        self._is_plain = not mask_size and (self.is_image or not self.images)

    def encode(self, observations: Any, count: int, masks: NDArray | None = None) -> NDArray:
        """A fresh array [count, ...] from a batch, or from one observation if `count` is 1."""
        return self._encode(lambda path: reduce(getitem, path, observations), count, masks)

    def blank(self, *batch: int) -> NDArray:
        """Zeros, in the shape and type of so many encoded observations."""
        if self._is_packed:
            return np.zeros((*batch, *(self.shape if self._is_plain else [self.nbytes])), np.uint8)
        return np.zeros((*batch, self.nbytes // 4), np.float32)

    def encode_each(self, observations: Sequence[Any], masks: NDArray | None = None) -> NDArray:
        """Like `encode`, for a list of single observations."""

        def gather(path: Path) -> Sequence[Any]:
            values = observations
            for key in path:
                values = [value[key] for value in values]
            return values

        return self._encode(gather, len(observations), masks)

    def _encode(self, gather: Callable[[Path], Any], count: int, masks: NDArray | None) -> NDArray:
        arrays = [_flatten(part, gather(part.path), count) for part in self.parts]
        if self._is_plain and len(arrays) == 1:
            return arrays[0]
        if self.mask_size:
            masks = np.ones((count, self.mask_size)) if masks is None else masks
            arrays.append(masks.astype(np.uint8 if self._is_packed else np.float32))
        rows = [array.reshape(count, -1) for array in arrays]
        if self._is_packed:
            rows = [np.ascontiguousarray(row).view(np.uint8) for row in rows]
        return np.concatenate(rows, axis=1)

    @cached_property
    def spans(self) -> dict[Path, tuple[Part, slice]]:
        """Each part, and where it lies among the bytes of an encoded observation."""
        sizes = [part.size * (1 if part.is_bytes else 4) for part in self.parts]
        places = starmap(slice, pairwise(accumulate(sizes, initial=0)))
        return {part.path: (part, where) for part, where in zip(self.parts, places, strict=True)}

    def decode_each(self, encoded: NDArray) -> list[Any]:
        """Undo `encode_each`. Floats keep the precision of float32."""
        data = np.ascontiguousarray(encoded).reshape(len(encoded), -1).view(np.uint8)
        values = {path: part.decode(data[:, where]) for path, (part, where) in self.spans.items()}

        def one(row: int, description: Description, path: Path) -> Any:
            if description["kind"] != "parts":
                return values[path][row]
            parts = {key: one(row, part, (*path, key)) for key, part in description["parts"]}
            return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts

        return [one(row, self._description, ()) for row in range(len(encoded))]

    def split(self, encoded: Tensor) -> tuple[Tensor, Tensor | None]:
        """The network's inputs [..., *shape], and the masks as floats."""
        if self._is_plain:
            return encoded, None
        end = encoded.shape[-1] - self.mask_size
        inputs, masks = encoded[..., :end], encoded[..., end:].float() if self.mask_size else None
        if self._is_packed and self._floats:
            floats, pixels = inputs.tensor_split([4 * self._floats], dim=-1)
            floats = floats.clone(memory_format=torch.contiguous_format).view(torch.float32)
            inputs = torch.cat([floats, pixels.float()], dim=-1)
        return inputs.unflatten(-1, self.shape), masks

    def split_arrays(self, encoded: NDArray) -> tuple[NDArray, NDArray | None]:
        if self._is_plain:
            return encoded, None
        inputs, masks = self.split(torch.from_numpy(encoded))
        return inputs.numpy(), None if masks is None else masks.numpy()

    def floats(self, encoded: NDArray) -> NDArray:
        """A view of those values of a batch that could be NaN."""
        if not self._floats:
            return encoded[:, :0]
        if self._is_packed:
            return encoded[:, : 4 * self._floats].view(np.float32)
        return encoded[:, : self._floats]

    def check(self, observation: Any) -> None:
        """Catch what encoding would garble: a transposed image, or pixels scaled to 0 to 1."""
        for part in self.parts:
            expected, found = part.description.get("shape"), reduce(getitem, part.path, observation)
            if expected is not None and list(np.shape(found)) != expected:
                raise ValueError(f"Its shape is {np.shape(found)}, not {tuple(expected)}.")
            is_cast = part.is_bytes and (pixels := np.asarray(found)).dtype != np.uint8
            if is_cast and (pixels != pixels.round().clip(0, 255)).any():
                raise ValueError(f"Its pixels are {pixels.dtype}, and do not fit in uint8.")
