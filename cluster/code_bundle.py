"""Carrying the user's code to actors on other machines."""

import importlib.util
import io
import logging
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from actors.plugins import is_users
from cluster.paths import PACKAGES

MAX_BYTES = 100_000_000
_OURS = {*PACKAGES, "__main__", "__mp_main__"}
log = logging.getLogger("troupe")


def roots(named: Iterable[str]) -> Iterator[Path]:
    """The user's top-level modules and packages: those loaded, named, or in the working folder."""
    loaded = [name for name in list(sys.modules) if "." not in name]
    nearby = {path.stem for path in Path.cwd().glob("*.py")}
    for name in sorted({each.partition(".")[0] for each in (*loaded, *nearby, *named)} - _OURS):
        try:
            spec = importlib.util.find_spec(name) if name.isidentifier() else None
        except ValueError:  # A module that was made in memory
            continue
        places = spec and (spec.submodule_search_locations or [spec.origin or ""])
        yield from (Path(place) for place in places or () if is_users(place))


def files(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """Those at or under this path, hidden ones aside."""
    if not root.is_dir():
        yield from [root] if root.is_file() else []
    elif root.name != "__pycache__" and not skip(root):
        for path in sorted(root.iterdir()):
            if not path.name.startswith("."):
                yield from files(path, skip)


def pack(named: Iterable[str]) -> bytes:
    """A zip archive of the user's code. A package goes whole, with its data files."""
    buffer, room = io.BytesIO(), MAX_BYTES
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for root in roots(named):
            paths = list(files(root))
            if (size := sum(path.stat().st_size for path in paths)) > room:
                log.warning(
                    "%s is not sent to the actors, since the limit is %d MB in all. If they need "
                    "it, install it on every node.", root, MAX_BYTES // 10**6,
                )  # fmt: skip
                continue
            room -= size
            for path in paths:
                archive.write(path, path.relative_to(root.parent))
    return buffer.getvalue()


def unpack(code: bytes, folder: str) -> None:
    """It goes last on the import path, so what is installed on the node comes first."""
    zipfile.ZipFile(io.BytesIO(code)).extractall(folder)
    sys.path.append(folder)
