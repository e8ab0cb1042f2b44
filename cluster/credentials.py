"""Keeping secrets out of what a run stores and shows.

An experiment names a secret as ${env:NAME}, and only that reference is written down. A password
typed into a URL is moved to a variable at once, and so is treated alike.
"""

import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

from actors.arguments import REFERENCE, SENT_PREFIX, expand, variable
from actors.errors import InputError, RunError
from cluster.environment import environment
from replay_server.stores import check_url, parse_url, without_password

type Tree = dict[str, Any]
type Path = tuple[str | int, ...]
REDIS_PASSWORD = "TROUPE_REDIS_PASSWORD"
_URL = re.compile(r"[A-Za-z][\w+.-]{0,30}://\S+")
# After a user's name; alone before the host, as tokens are; or in the query
_PASSWORD = re.compile(
    r"(?:^[^/]*//[^/:]*:(?P<login>[^/]+)@|^[^/]*https?://(?P<lone>[^/:]+)@"
    r"|[?&][\w-]*(?:password|passwd|pwd|secret|token|key|signature|sig)=(?P<query>[^&#]+))",
    re.IGNORECASE,
)
_WITHHELD = "<see config.yaml>"
_SHORTEST_SECRET = 4  # Hiding a shorter value would only garble messages.
_guarded: list[tuple[Tree, dict[str, str]]] = []


def _map(value: Any, change: Callable[[Any, Path], Any], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map(item, change, (*path, i)) for i, item in enumerate(value)]
    return change(value, path)


def _map_text(value: Any, change: Callable[[str, Path], Any]) -> Any:
    return _map(value, lambda leaf, path: change(leaf, path) if isinstance(leaf, str) else leaf)


def at(tree: Any, path: Sequence[str | int]) -> Any:
    with suppress(LookupError, TypeError):
        for key in path:
            tree = tree[key]
        return tree
    return None


def _dotted(path: Path) -> str:
    return ".".join(str(key) for key in path if not isinstance(key, int))


def lift_passwords(tree: Tree) -> tuple[Tree, dict[str, str]]:
    """The experiment with no password in any URL, and the variables that now hold those."""
    tree, variables = _lift_redis_password(tree)

    def lift(url: re.Match[str]) -> str:
        host = re.split(r"[/:?#]", url[0].partition("://")[2].rpartition("@")[2])[0]

        def refer(found: re.Match[str]) -> str:
            group = found.lastgroup or ""
            if "${" in found[group] or ("${" in found[0] and "}" in found[group]):
                return found[0]
            name = "TROUPE_PASSWORD_" + re.sub(r"\W", "_", host, flags=re.ASCII).upper()
            while variables.setdefault(name, found[group]) != found[group]:
                name += "_2"
            begin, end = (position - found.start() for position in found.span(group))
            return f"{found[0][:begin]}${{env:{name}}}{found[0][end:]}"

        return _PASSWORD.sub(refer, url[0])

    return _map_text(tree, lambda text, _: _URL.sub(lift, text)), variables


def _lift_redis_password(tree: Tree) -> tuple[Tree, dict[str, str]]:
    """It has a variable of its own, which serves if all servers share one password."""
    given = at(tree, ("replay", "redis_url"))
    urls = given if isinstance(given, list) else [given]
    if all(isinstance(url, str) and not REFERENCE.search(url) for url in urls):
        with suppress(ValueError):
            for url in urls:
                check_url(url, "")
            (password,) = {parse_url(url).get("password") for url in urls}
            name = tree["replay"].get("redis_password_env", REDIS_PASSWORD)
            if password and isinstance(name, str):
                bare = _map_text(given, lambda url, _: without_password(url))
                return tree | {"replay": tree["replay"] | {"redis_url": bare}}, {name: password}
    return tree, {}


def expanded(tree: Tree) -> Tree:
    """With references replaced. Those in `kwargs` wait for the machine that builds the env."""
    return _map_text(
        tree, lambda text, path: text if "kwargs" in path else expand(text, _dotted(path))
    )


def with_references(resolved: Any, given: Any) -> Any:
    """Resolved settings, with the references back in the places where they were given."""
    if isinstance(given, str):
        return given if REFERENCE.search(given) else resolved
    if isinstance(given, dict) and isinstance(resolved, dict):
        return {key: with_references(item, given.get(key)) for key, item in resolved.items()}
    if isinstance(given, list) and isinstance(resolved, list) and len(given) == len(resolved):
        return list(map(with_references, resolved, given, strict=False))
    return resolved


def referenced(tree: Tree) -> dict[str, str]:
    """The variables that the experiment refers to, as far as they are set here."""
    names: list[str] = []
    _map_text(tree, lambda text, _: names.extend(REFERENCE.findall(text)))
    return {name: value for name in names if (value := variable(name)) is not None}


def to_send(tree: Tree) -> dict[str, str]:
    """Those variables, for other machines."""
    return {SENT_PREFIX + name: value for name, value in referenced(tree).items()}


def withheld(config: Tree) -> Tree:
    """The settings for a weight file, which people share. Any text for an env could be a key."""

    def withhold(value: Any, path: Path) -> Any:
        is_text = isinstance(value, str) and path[0] in ("env", "eval") and "kwargs" in path
        is_private = is_text or path[:3] == ("cluster", "runtime_env", "env_vars")
        if not is_private or value is None or REFERENCE.fullmatch(str(value)):
            return value
        return _WITHHELD

    return _map(config, withhold)


def restored(config: Tree, whole: Tree) -> Tree:
    """Undo `withheld`, with the values that `whole` has in those places."""

    def restore(text: str, path: Path) -> Any:
        if text == _WITHHELD and at(whole, path) is None:
            raise InputError(
                f"{_dotted(path)} is left out of weight files, and no config.yaml beside this one "
                "has it. Put that file back, or give the value again."
            )
        return at(whole, path) if text == _WITHHELD else text

    return _map_text(config, restore)


def hide(text: str) -> str:
    """The text with a reference in place of each secret of the experiments in hand."""
    for tree, lifted in _guarded:
        variables = at(tree, ("cluster", "runtime_env", "env_vars"))
        passed_on = (
            [k for k, v in variables.items() if v is None] if type(variables) is dict else []
        )
        secrets = referenced(tree) | lifted | {k: os.environ.get(k, "") for k in passed_on}
        for name, value in sorted(secrets.items(), key=lambda item: -len(item[1])):
            for form in (value, unquote(value)) if len(value) >= _SHORTEST_SECRET else ():
                text = text.replace(form, f"${{env:{name}}}")
    return text


@contextmanager
def guarding(tree: Tree, lifted: dict[str, str]) -> Iterator[None]:
    """Within the block lifted passwords are set, and no message or error shows any secret."""

    def hide_in_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = hide(record.getMessage()), ()
        return True

    (log := logging.getLogger("troupe")).addFilter(hide_in_record)
    _guarded.append((tree, lifted))
    with environment(lifted):
        try:
            yield
        except (InputError, RunError) as error:
            whole = f"{error} {error.__cause__}"
            if hide(whole) != whole:
                raise type(error)(hide(str(error))) from None
            raise
        except Exception:  # From the user's code, where no actor stands in between
            whole = traceback.format_exc().strip()
            if hide(whole) != whole:
                raise RunError(hide(whole)) from None
            raise
        finally:
            _guarded.remove((tree, lifted))
            log.removeFilter(hide_in_record)
