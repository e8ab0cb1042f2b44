"""Attributes that are set on envs while they train, as for a curriculum."""

import weakref
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from actors.errors import InputError


class EnvAttributes:
    """Keeps the same values on all envs that it has adopted in this process."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._envs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvAttributes, ()

    def adopt[Env](self, env: Env) -> Env:
        self._envs[id(env)] = env
        _assign(env, self._values)
        return env

    def update(self, values: Mapping[str, Any]) -> None:
        changed = {k: v for k, v in values.items() if k not in self._values or self._values[k] != v}
        self._values |= changed
        for env in list(self._envs.values()) if changed else ():
            _assign(env, changed)


def _assign(env: Any, values: Mapping[str, Any]) -> None:
    """The innermost layer that has an attribute owns it. Wrappers above may only pass it on."""
    layers = [env]
    while values and layers[-1] is not layers[-1].unwrapped and hasattr(layers[-1], "env"):
        layers.append(layers[-1].env)
    if values and layers[-1] is not env.unwrapped:  # As under PettingZoo's conversions.
        layers.append(env.unwrapped)
    for name, value in values.items():
        if (owner := next((e for e in reversed(layers) if hasattr(e, name)), None)) is None:
            raise InputError(
                f"set_env_attr: neither {type(layers[-1]).__name__} nor a wrapper around it has "
                f"an attribute {name!r}. Correct the name, or give it a first value in __init__."
            )
        setattr(owner, name, deepcopy(value))
