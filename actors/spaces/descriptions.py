"""An env's spaces as plain data, so that a checkpoint can describe them without the env."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces

from actors.errors import InputError

Description = dict[str, Any]
Path = tuple[str | int, ...]
MAX_DEPTH = 32


def describe_observations(space: spaces.Space) -> Description:
    try:
        return _describe(space, ())
    except _Unreadable as error:
        path, part = error.args
        where = "".join(f"[{key!r}]" for key in path)
        remedy = (
            "Wrap the env so that it gives Box, Discrete, MultiDiscrete or MultiBinary values, or "
            f"a Dict or Tuple of them, at most {MAX_DEPTH} deep."
        )
        if isinstance(space, spaces.Dict) and (
            kept := [k for k in space if _is_readable(space[k])]
        ):
            wrapper = f"{{name: FilterObservation, kwargs: {{filter_keys: {json.dumps(kept)}}}}}"
            remedy = f"To drop it, set env.wrappers=[{wrapper}]."
        raise InputError(
            f"The env's observation{where} is {part!s:.200}, which troupe cannot feed to a "
            f"network. {remedy}"
        ) from None


class _Unreadable(Exception):
    """Its arguments are the keys that lead to a space, and that space."""


def _is_readable(space: spaces.Space) -> bool:
    with suppress(_Unreadable):
        return bool(_describe(space, ("",)))
    return False


def _describe(space: spaces.Space, path: Path) -> Description:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"kind": "array", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            starts = np.ravel(space.start).tolist()
            choices = {"kind": "choices", "sizes": np.ravel(sizes).tolist(), "starts": starts}
            is_obvious = space.shape == (() if len(starts) == 1 else (len(starts),))
            return choices if is_obvious else choices | {"axes": list(space.shape or ())}
        case spaces.Dict() | spaces.Tuple() if len(path) < MAX_DEPTH:
            items = sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)
            parts = [[key, _describe(part, (*path, key))] for key, part in items]
            return {"kind": "parts", "parts": parts}
    raise _Unreadable(path, space)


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
