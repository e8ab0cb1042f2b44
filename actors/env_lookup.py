"""From what the user calls an env to a registration that builds it."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from actors import envpool_backend, plugins, shock  # noqa: F401 (Importing Shock registers it.)
from actors.errors import InputError
from actors.settings import EnvSettings

Factory = Callable[..., gym.Env]
UNNAMED_FACTORY = "<factory>"
_FACTORY_SPEC = "troupe/Factory"


def is_factory(spec: EnvSpec) -> bool:
    return spec.id == _FACTORY_SPEC


def _may_be_named(found: Any) -> bool:
    """A run folder from elsewhere must not be able to name just any installed function."""
    if isinstance(found, type):
        return issubclass(found, gym.Env)
    is_function = inspect.isfunction(found)
    return is_function and plugins.is_users(getattr(inspect.getmodule(found), "__file__", None))


def name_of(factory: Factory) -> str:
    """The `env.id` that stands for a factory: one that finds it again, if there is any."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is factory
    return f"{module}:{name}" if is_importable and _may_be_named(factory) else UNNAMED_FACTORY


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
    module, _, name = settings.id.rpartition(":")
    found = getattr(plugins.import_module(module, "env.id"), name, None) if module else None
    try:
        namespace, base, version = parse_env_id(name)
        if version is None:
            name = get_env_id(namespace, base, find_highest_version(namespace, base))
        return gym.spec(name)
    except gym.error.Error as error:
        if _may_be_named(found):
            return EnvSpec(_FACTORY_SPEC, found)
        raise InputError(
            f"env.id: {settings.id} is unknown. {error} If a package of its own registers this "
            "env, install it and write env.id as package:Name-v0."
        ) from error
