"""Checking an experiment's keys and values, and saying what is wrong in the user's terms."""

import reprlib
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from actors.errors import InputError
from actors.settings import Settings
from cluster.config.other_libraries import HINTS
from cluster.config.schema import Experiment
from cluster.credentials import expanded
from learner.algorithms import ALGORITHMS, find_algorithm
from replay_server.stores import without_password

Tree = dict[str, Any]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def validate(tree: Tree, algorithm_defaults: Tree | None = None) -> Experiment:
    """The experiment, or one InputError that lists all that is wrong with it."""
    # A section whose keys are all commented out reads as null.
    tree = {"env": {}, "algorithm": {}} | {
        key: value
        for key, value in tree.items()
        if value is not None or key not in Experiment.model_fields
    }
    problems: dict[str, list[str]] = {}
    given, tree = tree, expanded(tree)
    section = tree["algorithm"]
    name = section.get("name") if isinstance(section, dict) else None
    is_known = isinstance(name, str) and (name in ALGORITHMS or ":" in name)
    chosen = find_algorithm(str(name)).settings if is_known else None

    def check(model: type[Settings], values: Tree, *prefix: str) -> Any:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            for details in error.errors():
                key, text = _explain(details, prefix, given, name if chosen else None)
                problems.setdefault(key, []).append(text)

    algorithm = chosen and check(chosen, (algorithm_defaults or {}) | section, "algorithm")
    experiment = check(Experiment, tree | {"algorithm": algorithm or {"name": ""}})
    if not chosen:
        hint = f" {name!r} is unknown.{did_you_mean(str(name), ALGORITHMS)}" if name else ""
        problems["algorithm.name"] = [
            f"must be one of {', '.join(ALGORITHMS)}, or module:Name.{hint}"
        ]
    if problems:
        lines = (
            f"{key} {' or '.join(dict.fromkeys(texts))}".lstrip() for key, texts in problems.items()
        )
        raise InputError("\n".join(lines))
    return experiment


def _explain(
    details: ErrorDetails, prefix: tuple[str, ...], tree: Tree, algorithm: str | None
) -> tuple[str, str]:
    """The start of a sentence, which alternatives of one value share, and its end."""
    path = (*prefix, *details["loc"])
    if details["type"] in ("extra_forbidden", "invalid_key"):
        key = ".".join(map(str, path))
        return key, _explain_unknown(key, algorithm)
    if details["type"] == "missing":
        return ".".join(map(str, path)), "is missing. Set it in the experiment or as key=value."
    if details["type"] == "value_error":  # A check across keys, which names them itself
        return "", str(details["ctx"]["error"])
    # After the keys, pydantic's path names the alternatives of a union.
    keys, value = [], tree
    for part in path:
        if not isinstance(value, dict) or part not in value:
            break
        keys.append(str(part))
        value = value[part]
    wanted = details["msg"].removeprefix("Input should be ")
    if details["type"] == "model_type":
        wanted = "a section of keys and values"
    elif wanted == details["msg"]:
        wanted = f"valid ({wanted})"
    is_url = isinstance(value, str) and "://" in value
    shown = reprlib.repr(without_password(str(value)) if is_url else value)
    return f"{'.'.join(keys)} is {shown}, but should be", wanted


def _explain_unknown(key: str, algorithm: str | None) -> str:
    keys_of = {
        name: set(setting_keys(each.settings, "algorithm.")) for name, each in ALGORITHMS.items()
    }
    if algorithm:
        keys_of[algorithm] = set(setting_keys(find_algorithm(algorithm).settings, "algorithm."))
    known = sorted({*setting_keys(Experiment, ""), *keys_of.get(algorithm or "", ())})
    section, _, leaf = key.rpartition(".")
    hints = [
        h for h in HINTS if leaf in h.theirs.split() and h.ours in ("", *known) and h.ours != key
    ]
    if hints := [hint for hint in hints if hint.ours] or hints:
        advice = (f"Use {hint.ours}. " * bool(hint.ours) + hint.note for hint in hints)
        return f"is another library's name. {' Or: '.join(map(str.strip, advice))}"
    owners = [name for name, keys in keys_of.items() if key in keys]
    if owners:
        return f"would be ignored by {algorithm}; it belongs to {', '.join(owners)}. Remove it."
    ours = next((hint.ours for hint in HINTS if leaf in hint.theirs.split()), "")
    if algorithm and ours not in known and any(ours in keys for keys in keys_of.values()):
        return f"is another library's name for {ours}, which {algorithm} lacks. Remove it."
    siblings = {k.rpartition(".")[2]: k for k in known if k.rpartition(".")[0] == section}
    leaves = {k.rpartition(".")[2]: k for k in known} | siblings
    for choices, cutoff in ((leaves, 1.0), (siblings, 0.6), (leaves, 0.75)):
        if nearest := get_close_matches(leaf, choices, n=1, cutoff=cutoff):
            return f"is not a setting. Did you mean {choices[nearest[0]]}?"
    return f"is not a setting. The keys here are: {', '.join(siblings)}."


def setting_keys(model: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                yield from setting_keys(kind, f"{key}.")
