"""Reading YAML as people write it, within limits."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from actors.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 20_000


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which no experiment needs.")
    return read(content, str(path))


def read(content: bytes | str, name: str) -> Any:
    """The plain data in `content`. Errors begin with `name`."""
    yaml = YAML(typ="safe", pure=True)
    # A date is of no use as a setting, and `out: 2027-01-02` names a folder.
    yaml.constructor.yaml_constructors = yaml.constructor.yaml_constructors | {
        "tag:yaml.org,2002:timestamp": lambda constructor, node: node.value
    }
    try:
        _check_events(content, name)
        return yaml.load(content)
    except MarkedYAMLError as error:
        problem = re.sub(r" with value .*", "; keep one of them", str(error.problem), flags=re.S)
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        elif "'`'" in problem:
            problem = "a ``` fence belongs to Markdown; delete those lines"
        elif ":\xa0" in str(error.problem_mark.buffer):
            problem += "; a colon is followed by a no-break space, so type a plain one"
        raise InputError(f"{name}, line {error.problem_mark.line + 1}: {problem}.") from error
    except InputError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"{name} has a value that cannot be read: {error!s:.200}") from error
    except YAMLError as error:
        raise InputError(
            f"{name} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as that."
        ) from error


def _check_events(content: bytes | str, name: str) -> None:
    """Refuse what would explode or be misread, before any of it is built."""
    values, sizes = 0, dict[str, int]()
    open_collections: list[tuple[Any, int]] = []
    previous = None
    for event in YAML(typ="safe", pure=True).parse(content):
        where = f"{name}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionEndEvent):
            start, values_before = open_collections.pop()
            sizes[start.anchor] = values - values_before
        elif isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event, values))
            sizes[event.anchor] = MAX_VALUES  # An alias to it from within would never end.
            values += 1
        elif isinstance(event, events.ScalarEvent):
            values += 1
            in_mapping = open_collections and isinstance(
                open_collections[-1][0], events.MappingStartEvent
            )
            if not event.style and re.fullmatch(r"[-+]?\d{301,}", event.value):
                raise InputError(f"{where}: a number has over 300 digits. Give a smaller one.")
            has_comma = not event.style and re.fullmatch(r"-?\d+(,\d+)+", event.value)
            if has_comma or (in_mapping and _is_split_number(previous, event)):
                raise InputError(
                    f"{where}: a comma splits a number. Write 0.5 or 1_000_000, without commas."
                )
        if values > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise InputError(
                f"{where}: with aliases expanded, this is over the limit of {MAX_VALUES:,} values "
                f"or {MAX_DEPTH} levels."
            )
        previous = event


def _is_split_number(previous: Any, event: Any) -> bool:
    """Whether `{gamma: 0,99}` was read as a 0 and a key 99."""
    return (
        isinstance(previous, events.ScalarEvent)
        and previous.end_mark.index + 1 == event.start_mark.index
        and previous.value[-1:].isdigit()
        and event.value[:1].isdigit()
    )


def read_config(path: Path) -> dict[str, Any]:
    """The config.yaml of a run."""
    tree = read_file(path)
    if not isinstance(tree, dict) or not all(
        type(tree.get(k)) is dict for k in ("env", "algorithm")
    ):
        raise InputError(
            f"{path} is empty or has lost its settings. Put it back; or delete it, and troupe "
            "resume writes it anew from the checkpoint."
        )
    return tree
