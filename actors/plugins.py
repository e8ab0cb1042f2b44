"""Finding the user's own classes and functions, which experiments name as `module:Name`."""

import importlib
import inspect
import itertools
import platform
import site
import sys
import sysconfig
import traceback
from annotationlib import Format
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from actors.arguments import to_pass
from actors.errors import InputError

# What a script or notebook defines cannot be imported elsewhere, so actors are handed these.
from_main: dict[str, Any] = {}


def is_users(file: str | None) -> bool:
    """Whether a module's file lies outside Python's installation."""
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    is_installed = any(Path(file or "").is_relative_to(home) for home in homes)
    return bool(file) and not is_installed and "site-packages" not in Path(file or "").parts


def import_module(name: str, key: str) -> ModuleType:
    """Import from the usual places, or from the working folder. Errors begin with `key`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # Last, so that it hides none of our own packages.
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"{key}: cannot import {name} ({error}) on {platform.node()}. Install what is missing, "
            "or start troupe in the folder that holds it."
        ) from error
    except Exception as error:
        raise InputError(f"{key}: importing {name} failed {explain(error)}") from error


def explain(error: Exception) -> str:
    """What went wrong, and the last line of the user's code on the way there."""
    places = traceback.extract_tb(error.__traceback__)
    place = next((each for each in reversed(places) if is_users(each.filename)), places[-1])
    return f"at {place.filename}, line {place.lineno}: {error!r}"


def find(reference: str, key: str, kind: type, description: str) -> Any:
    """The subclass or instance of `kind` that is named. Nothing else is ever returned, or run."""
    module, _, name = reference.partition(":")
    found = getattr(import_module(module, key), name, from_main.get(reference))
    if not (isinstance(found, kind) or (isinstance(found, type) and issubclass(found, kind))):
        remedy = " Define it first, or keep it in a module of its own." * (module == "__main__")
        raise InputError(f"{key}: {module} has no {description} called {name}.{remedy}")
    if module == "__main__":
        from_main[reference] = found
    return found


def name_of(thing: Any) -> str:
    """The `module:Name` by which `find` finds this very class or object.

    What no module holds, such as a class made in a function, gets a name for this process only.
    """
    name = getattr(thing, "__name__", type(thing).__name__)
    if isinstance(thing, type):
        places = [(thing.__module__, name)]
    else:  # `__main__` comes last, since it may only have imported the object.
        files = {
            key: getattr(each, "__dict__", {}).get("__file__")
            for key, each in sys.modules.copy().items()
        }
        modules = [key for key, file in files.items() if key[:2] != "__" and is_users(file)]
        # A notebook keeps recent outputs under names like `_`, which soon mean something else.
        places = [
            (module, key)
            for module in (*modules, "__main__")
            for key in vars(sys.modules[module])
            if key[:1] != "_"
        ]
    for module, key in places:
        if getattr(sys.modules.get(module), key, None) is thing:
            return f"{module}:{key}"
    numbered = (f"__main__:{name}-{number}" for number in itertools.count(1))
    return next(each for each in numbered if from_main.setdefault(each, thing) is thing)


def parameters(function: Any) -> inspect.Signature:
    """Annotations stay text, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def construct(kind: Any, key: str, first: Any, stored_kwargs: dict[str, Any]) -> Any:
    """Call a class with arguments from the experiment, naming those that do not fit it."""
    signature, kwargs = parameters(kind), to_pass(stored_kwargs, f"{key}: kwargs")
    try:
        signature.bind(first, **kwargs)
    except TypeError as error:
        raise InputError(f"{key} takes {signature}: {error}.") from error
    for name, parameter in signature.parameters.items():
        wanted = str(parameter.annotation).lower()
        # YAML has only lists.
        if isinstance(kwargs.get(name), list) and "list" not in wanted and "sequence" not in wanted:
            if "tuple" in wanted or isinstance(parameter.default, tuple):
                kwargs[name] = tuple(kwargs[name])
            elif "ndarray" in wanted:
                kwargs[name] = np.array(kwargs[name], np.float32)
    return kind(first, **kwargs)
