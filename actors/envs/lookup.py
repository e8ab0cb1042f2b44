"""From what the user calls an env to a registration that builds it."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from actors import plugins
from actors.envs import built_in, envpool_backend
from actors.errors import InputError
from actors.games.catalogue import find_game
from actors.games.game import is_game
from actors.settings import EnvSettings

Factory = Callable[..., Any]  # It builds a Gymnasium env, a PettingZoo env or a game.
UNNAMED_FACTORY = "<factory>"
PORT_TO_GYMNASIUM = (
    "Port it to Gymnasium: subclass gymnasium.Env, let reset(seed=None, options=None) return "
    "(observation, info), and step return (observation, reward, terminated, truncated, info)."
)
_FACTORY_SPEC = "troupe/Factory"


def is_factory(spec: EnvSpec) -> bool:
    return spec.id == _FACTORY_SPEC


def is_pettingzoo(kind: Any) -> bool:
    """Whether it is a class of PettingZoo envs. That package need not be installed."""
    bases = kind.__mro__ if isinstance(kind, type) else ()
    return any(base.__module__ == "pettingzoo.utils.env" for base in bases)


def _is_pettingzoo_factory(module: Any, name: str) -> bool:
    """By PettingZoo's convention, these stand beside the class of their env."""
    is_usual = name in ("env", "parallel_env", "raw_env") and callable(getattr(module, name, None))
    return is_usual and any(map(is_pettingzoo, vars(module).values()))


def _may_be_named(found: Any) -> bool:
    """A run folder from elsewhere must not be able to name just any installed function."""
    if isinstance(found, type):
        return issubclass(found, gym.Env) or is_game(found) or is_pettingzoo(found)
    is_function = inspect.isfunction(found)
    return is_function and plugins.is_users(getattr(inspect.getmodule(found), "__file__", None))


def name_of(factory: Factory) -> str:
    """The `env.id` that stands for a factory: one that finds it again, if there is any."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is factory
    is_found = is_importable and _may_be_named(factory) and not _registered_by_user(name)
    return f"{module}:{name}" if is_found else UNNAMED_FACTORY


def _registration(name: str) -> EnvSpec:
    namespace, base, version = parse_env_id(name)
    version = find_highest_version(namespace, base) if version is None else version
    return gym.spec(get_env_id(namespace, base, version))


def _registered_by_user(name: str) -> bool:
    """A user's class called Pendulum is theirs, though Gymnasium has registered that name."""
    try:
        return not str(_registration(name).entry_point).startswith(("gymnasium.", "ale_py."))
    except gym.error.Error:
        return False


def locate(settings: EnvSettings, factory: Factory | None = None) -> EnvSpec:
    if settings.backend == "envpool":
        return envpool_backend.find_spec(settings)
    if factory:
        return EnvSpec(_FACTORY_SPEC, factory)
    if settings.id == UNNAMED_FACTORY:
        raise InputError(
            "This run's env came from a Python factory, which no file can hold. Pass it again, as "
            "in troupe.evaluate(run, env=factory). Or put it in a module, and name it in env.id."
        )
    ours: Any = find_game(settings.id) or built_in.FACTORIES.get(settings.id)
    if ours:
        return EnvSpec(_FACTORY_SPEC, ours)
    place, _, name = settings.id.rpartition(":")
    module = plugins.import_module(place, "env.id") if place else None
    found = getattr(module, name, None) if module else None
    may_be_named = _may_be_named(found) or (module and _is_pettingzoo_factory(module, name))
    if may_be_named and not _registered_by_user(name):
        return EnvSpec(_FACTORY_SPEC, found)
    try:
        return _registration(name)
    except gym.error.Error as error:
        if isinstance(found, type):
            cause = f"env.id: {settings.id} is no gymnasium.Env. {PORT_TO_GYMNASIUM}"
            raise InputError(cause) from error
        if found is not None:
            raise InputError(
                f"env.id: {settings.id} is no function from your own files. Write one that calls "
                "it, or register the env."
            ) from error
        raise InputError(
            f"env.id: {settings.id} is unknown. {error} If a package of its own registers this "
            "env, install it and write env.id as package:Name-v0."
        ) from error
