"""Keyword arguments for the user's code, between how they are stored and how they are passed.

YAML and JSON have no tuples or arrays, so those are stored as {$tuple: [...]} and
{$array: [...], dtype: ...}. Text keeps its ${env:NAME} references until it is used.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from actors.errors import InputError

REFERENCE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}")
# A variable that came along from the user's machine. One that a node has itself goes first.
SENT_PREFIX = "TROUPE_SENT_"
_TUPLE, _ARRAY = "$tuple", "$array"


def variable(name: str) -> str | None:
    return os.environ.get(name, os.environ.get(SENT_PREFIX + name))


def expand(text: str, key: str) -> str:
    def value(reference: re.Match[str]) -> str:
        if (found := variable(reference[1])) is None:
            raise InputError(
                f"{key} needs the environment variable {reference[1]}, which is not set. Export "
                f"it, or give {key} in full."
            )
        return found

    return REFERENCE.sub(value, text)


def stored_form(value: tuple | np.ndarray, items: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {_TUPLE: items}
    return {_ARRAY: items, "dtype": str(value.dtype)}


def is_stored_form(value: Any) -> bool:
    return isinstance(value, Mapping) and (_TUPLE in value or _ARRAY in value)


def to_pass(value: Any, key: str) -> Any:
    """A new copy for each caller, which is free to change it."""
    try:
        match value:
            case str():
                return expand(value, key)
            case list():
                return [to_pass(item, key) for item in value]
            case {"$tuple": items}:
                return tuple(to_pass(items, key))
            case {"$array": items}:
                return np.array(items, value.get("dtype"))
            case dict():
                return {name: to_pass(item, f"{key}.{name}") for name, item in value.items()}
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{key} is no tuple or array ({error}). Give it a list.") from error
    return value
