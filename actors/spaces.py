"""An env's spaces as plain data, so that a checkpoint can describe them without the env."""

import reprlib
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces

from actors.errors import InputError

Description = dict[str, Any]
Path = tuple[str | int, ...]
MAX_DEPTH = 32


def describe_observations(space: spaces.Space, depth: int = 0) -> Description:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"kind": "array", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            starts = np.ravel(space.start).tolist()
            choices = {"kind": "choices", "sizes": np.ravel(sizes).tolist(), "starts": starts}
            is_obvious = space.shape == (() if len(starts) == 1 else (len(starts),))
            return choices if is_obvious else choices | {"axes": list(space.shape or ())}
        case spaces.Dict() | spaces.Tuple() if depth < MAX_DEPTH:
            items = sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)
            parts = [[key, describe_observations(part, depth + 1)] for key, part in items]
            return {"kind": "parts", "parts": parts}
    raise InputError(
        f"The env observes {space}, which troupe cannot feed to a network. Wrap the env so that "
        "it gives Box, Discrete, MultiDiscrete or MultiBinary values, or a Dict or Tuple of them, "
        f"at most {MAX_DEPTH} deep."
    )


def describe_actions(space: spaces.Space) -> Description:
    match space:
        case spaces.Discrete():
            return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            sizes, starts = space.nvec, space.start
        case spaces.MultiBinary():
            sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"kind": "box", "dtype": str(space.dtype), **bounds}
        case _:
            raise InputError(
                f"The env acts in {space}, and troupe serves Discrete, MultiDiscrete, MultiBinary "
                "and Box actions. Wrap the env so that it takes one of those."
            )
    choices = {"sizes": sizes.tolist(), "starts": starts.tolist()}
    return {"kind": "multi", "dtype": str(space.dtype), **choices}


def leaves(description: Description, path: Path = ()) -> Iterator[tuple[Path, Description]]:
    """The arrays and choices within an observation, and the keys that lead to each."""
    if description["kind"] != "parts":
        yield path, description
    for key, part in description.get("parts", ()):
        yield from leaves(part, (*path, key))


def feed_alike(first: Description, second: Description) -> bool:
    """Whether observations give a network the same inputs, however their choices are laid out."""
    return all(
        a and b and a[0] == b[0] and a[1] | {"axes": None} == b[1] | {"axes": None}
        for a, b in zip_longest(leaves(first), leaves(second))
    )


def misfit(space: spaces.Space, value: Any, bounds: bool, name: str = "observation") -> str | None:
    """Say how a value lies outside its space. Unlike `contains`, this forgives another dtype."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            try:
                inner = value[key]
            except (LookupError, TypeError):
                return f"the {name} {reprlib.repr(value)} lacks the part {key!r}"
            if found := misfit(part, inner, bounds, f"{name}[{key!r}]"):
                return found
        return None
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        return f"the {name} {reprlib.repr(value)} is no array of numbers, as {space} needs"
    if array.squeeze().shape != tuple(size for size in space.shape or () if size != 1):
        return f"the {name} has shape {array.shape}, but its space is {space}"
    array = array.reshape(space.shape or ())
    match space:
        case spaces.Box():
            outside = ((array < space.low - 1e-5) | (array > space.high + 1e-5)) & bounds
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            outside = (array < space.start) | (array >= space.start + sizes) | (array % 1 != 0)
        case _:
            outside = (array != 0) & (array != 1) & bounds
    return f"the {name} holds {array[outside][0]:g}, outside {space}" if outside.any() else None
