"""Holding each value that an env returns to its space or type. Ordinary values pass quickly."""

import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from actors.errors import RunError

type Shape = tuple[int, ...]
type Reader = Callable[[Any, Shape], Any]  # Takes a value, and the leading shape of its batch
_FIX_SPACE = "Correct the value, or the env's observation_space."


class Misfit(Exception):
    """Says which field is wrong, its value and the remedy. The boundary adds the env and call."""


def require_finite(values: NDArray, field: str, steps: NDArray) -> None:
    """Refuse values [B, ...] with a NaN or an infinity. `steps` [B] count within the episode."""
    if not np.isfinite(values).all():
        first = tuple(np.argwhere(~np.isfinite(values))[0])
        raise RunError(
            f"The env gave {values[first]} in its {field} on step {steps[first[0]]} of an "
            "episode. Make it return finite numbers."
        )


def copied(value: Any) -> Any:
    """Arrays and containers anew, at any depth, since many envs rewrite theirs on every step."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {key: copied(part) for key, part in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple) else value


def _numeric(value: Any) -> NDArray | None:
    with suppress(TypeError, ValueError):
        array = np.asarray(value).copy()  # np.array warns about a tensor.
        if array.dtype == object and None not in array:
            array = array.astype(float)
        if array.dtype.kind in "biuf":
            return array
    return None


def numbers(value: Any, field: str, shape: Shape = ()) -> NDArray:
    """One number for each env. It may come in an array of its own."""
    if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "biuf":
        return value.copy()
    array = _numeric(value)
    if array is None or array.size != (shape[0] if shape else 1):
        wanted = f"one number for each of {shape[0]} envs" if shape else "one number"
        raise Misfit(f"the {field} is {reprlib.repr(value)}. Make it {wanted}.")
    return array.reshape(shape)


def flags(value: Any, field: str, shape: Shape = ()) -> NDArray:
    if type(value) is np.ndarray and value.shape == shape and value.dtype.kind == "b":
        return value.copy()
    with suppress(Misfit):
        array = numbers(value, field, shape)
        if array.dtype == bool or ((array == 0) | (array == 1)).all():
            return array.astype(bool, copy=False)
    each = f" for each of {shape[0]} envs" if shape else ""
    raise Misfit(f"{field} is {reprlib.repr(value)}. Make it True or False{each}.")


class _ArrayReader:
    """It forgives axes of length 1 and another dtype, as long as no information is lost."""

    def __init__(self, space: spaces.Space, name: str) -> None:
        self._space, self._name, self._shape = space, name, space.shape or ()
        self._given_shape: Shape | None = None  # That of the first value
        self._safe_dtype: np.dtype | None = None  # One whose values need no look
        self._choices: tuple[Any, Any] | None = None
        if isinstance(space, spaces.Discrete):
            self._choices = int(space.start), int(space.start + space.n)
        elif isinstance(space, spaces.MultiDiscrete):
            self._choices = space.start, space.start + space.nvec.astype(np.int64)

    def read(self, value: Any, batch: Shape) -> Any:
        if type(value) is np.ndarray and value.dtype is self._safe_dtype:
            if value.shape == batch + self._shape:
                return value if batch else value.copy()  # A batch is copied as it is encoded.
        elif self._choices and self._given_shape == () == batch and not self._shape:
            low, high = self._choices
            if isinstance(value, int | np.integer) and low <= value < high:
                return value
        return self._read_slowly(value, batch)

    def _read_slowly(self, value: Any, batch: Shape) -> Any:
        space, name = self._space, self._name
        if (array := _numeric(value)) is None:
            raise Misfit(
                f"the {name} is {reprlib.repr(value)}, but its space is {space}. Return an array "
                "of that shape, after an episode's last step too."
            )
        given = array.shape[len(batch) :]
        if given != self._given_shape or array.shape[: len(batch)] != batch:
            self._accept_shape(array, batch)
        array = array.reshape(batch + self._shape)
        if self._choices:
            low, high = self._choices
            if (outside := (array < low) | (array >= high) | (array % 1 != 0)).any():
                raise Misfit(
                    f"the {name} holds {array[outside][0]:g}, outside {space}. {_FIX_SPACE}"
                )
            return array.astype(np.int64)[()]
        if space.dtype == np.uint8 != array.dtype and len(self._shape) >= 2:
            if (lost := (array < 0) | (array > 255) | (array % 1 != 0)).any():
                raise Misfit(
                    f"the {name} has dtype {array.dtype} and holds {array[lost][0]:g}, which its "
                    "space's uint8 cannot hold. Return whole numbers from 0 to 255, or declare "
                    "the space as float32."
                )
            return array.astype(np.uint8)
        if given == self._shape:
            self._safe_dtype = array.dtype
        return array

    def _accept_shape(self, array: NDArray, batch: Shape) -> None:
        given, start = array.shape[len(batch) :], f"the {self._name} has shape {array.shape}"
        sides = [[side for side in shape if side != 1] for shape in (given, self._shape)]
        if sides[0] != sides[1] or array.shape[: len(batch)] != batch:
            envs = f", for each of {batch[0]} envs" if batch else ""
            raise Misfit(f"{start}, but its space is {self._space}{envs}. {_FIX_SPACE}")
        if self._given_shape is not None:
            raise Misfit(
                f"{start}, but the first had {batch + self._given_shape}; it is "
                f"{reprlib.repr(array.tolist())}. Return the shape of {self._space} every time."
            )
        self._given_shape = given


def observation_reader(space: spaces.Space, name: str = "observation") -> Reader:
    """A function that returns a copy of an observation in its space's shape, or raises Misfit."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return _ArrayReader(space, name).read
    items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    readers = [(key, observation_reader(part, f"{name}[{key!r}]")) for key, part in items]
    is_dict = isinstance(space, spaces.Dict)

    def read(value: Any, batch: Shape) -> Any:
        parts = {}
        for key, read_part in readers:
            try:
                part = value[key]
            except LookupError, TypeError:
                raise Misfit(
                    f"the {name} {reprlib.repr(value)} lacks the part {key!r}. {_FIX_SPACE}"
                ) from None
            parts[key] = read_part(part, batch)
        return parts if is_dict else tuple(parts.values())

    return read
