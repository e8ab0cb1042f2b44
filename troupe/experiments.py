"""From a recipe, file or dict, and overrides, to one tree of settings."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from actors import plugins
from actors.arguments import is_stored_form, stored_form
from actors.envs.lookup import Factory, name_of
from actors.errors import InputError
from cluster.config.validation import Tree, did_you_mean
from learner.algorithms import ALGORITHMS
from learner.protocol import Algorithm
from troupe import yaml_reader
from troupe.recipes import recipes

Source = str | os.PathLike[str] | Mapping[str, Any] | None
_MOST_BITS = 1000


def load(source: Source) -> tuple[Tree, str | None]:
    """The settings, and a name for the run if the source has one."""
    if source is None or isinstance(source, Mapping):
        return override({}, source or {}), None
    path, built_in = Path(source).expanduser(), recipes()
    if not path.is_file() and source in built_in:
        path = built_in[str(source)]
    elif not path.exists():
        raise InputError(
            f"{source} is neither a file nor a recipe.{did_you_mean(str(source), built_in)} "
            "troupe recipes lists the recipes."
        )
    tree = yaml_reader.read_file(path)
    if not isinstance(tree, dict | None):
        raise InputError(f"{path} should hold keys and values, such as `env: {{id: CartPole-v1}}`.")
    return override({}, tree or {}), path.stem


def parse_words(words: list[str]) -> tuple[str | None, Tree]:
    """The experiment, if the first word names one, and the overrides."""
    is_named = bool(words) and ("=" not in words[0] or Path(words[0]).is_file())
    return words[0] if is_named else None, parse_overrides(words[is_named:])


def parse_overrides(words: Iterable[str]) -> Tree:
    """Overrides from `key=value` words, whose values are YAML."""
    overrides: Tree = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise InputError(f"{word!r} is no override. Write key=value, as in stop.steps=1e5.")
        overrides.pop(key, None)
        # A path is text, whatever YAML would make of a `#` or of digits.
        is_path = (
            key in ("out", "data.path") and value != "null" and not value.startswith(("'", '"'))
        )
        overrides[key] = value if is_path else yaml_reader.read(value, key)
    return overrides


def is_stored_config(tree: Tree) -> bool:
    """Whether it was written by a run, which lists every section."""
    sections = {"seed", "out", "env", "algorithm", "network", "actors", "learner", "cluster"}
    return sections | {"stop", "checkpoint", "metrics"} <= tree.keys()


def override(tree: Tree, overrides: Mapping[str, Any], path: tuple[str, ...] = ()) -> Tree:
    """A new tree with these values. Keys may be dotted, and sections are merged."""
    tree = dict(tree)
    for dotted, value in overrides.items():
        key, dot, rest = str(dotted).partition(".")
        _require_shallow(inner := (*path, key))
        if dot:
            value = {rest: value}
        elif inner in (("algorithm",), ("network",)) and isinstance(value, type | Algorithm):
            value = {"name": value}
        if not isinstance(value, Mapping) or is_stored_form(value):
            tree[key] = _plain(value, inner)
            continue
        section = tree[key] if isinstance(tree.get(key), dict) else {}
        section = {} if is_stored_form(section) else section
        # What is inside the env's own arguments is the env's business, dots and all.
        tree[key] = (
            section | _plain(value, inner)
            if key in ("kwargs", "resources") and not dot
            else override(section, value, inner)
        )
    return tree


def with_factory(tree: Tree, factory: Factory | None) -> tuple[Tree, Factory | None]:
    """Name a factory in `env.id`. It may also be given there, or as the whole `env`."""
    section = tree.get("env")
    if callable(section):
        tree, factory = tree | {"env": {}}, section
    elif isinstance(section, dict) and callable(section.get("id")):
        factory = section["id"]
    if factory is not None and not callable(factory):
        raise InputError("env= takes a function that builds one env, such as lambda: MyEnv().")
    return override(tree, {"env.id": name_of(factory)} if factory else {}), factory


def _require_shallow(path: tuple[str, ...]) -> None:
    if len(path) >= yaml_reader.MAX_DEPTH:
        raise InputError(
            f"{'.'.join(path[:4])}... is nested over the limit of {yaml_reader.MAX_DEPTH} levels."
        )


def _names_a_part(path: tuple[str, ...]) -> bool:
    match path:
        case (
            ("algorithm" | "network", "name")
            | ("env", "wrappers", _)
            | ("env", "wrappers", _, "name")
        ):
            return True
    return False


def _part_name(part: Any, key: str) -> str:
    """The name that stands for an algorithm, network or wrapper that was given as an object."""
    if not isinstance(part, Algorithm if key == "algorithm.name" else type):
        raise InputError(
            f"{key} takes a name or a troupe.extend.Algorithm(settings, actor, learner)."
            if key == "algorithm.name"
            else f"{key} takes a name or a class, not a {type(part).__name__} object. Give the "
            "class itself, and its arguments as kwargs."
        )
    return next((name for name in ALGORITHMS if ALGORITHMS[name] is part), "") or plugins.name_of(
        part
    )


def _plain(value: Any, path: tuple[str, ...]) -> Any:
    """What Python callers pass naturally, as a file can hold it."""
    _require_shallow(path)
    match value:
        case Mapping():
            return {key: _plain(item, (*path, str(key))) for key, item in value.items()}
        case list() | tuple():
            items = [_plain(item, (*path, str(i))) for i, item in enumerate(value)]
        case np.generic() | np.ndarray():
            items = value.tolist()
        case os.PathLike():
            return os.fspath(value)
        case int() if value.bit_length() > _MOST_BITS:
            raise InputError(f"{'.'.join(path)} has over 300 digits. Give a smaller number.")
        case _ if (callable(value) or isinstance(value, Algorithm)) and _names_a_part(path):
            return _part_name(value, ".".join(path))
        case _:
            return value
    is_kept = "kwargs" in path and isinstance(value, tuple | np.ndarray)
    return stored_form(value, items) if is_kept else items
