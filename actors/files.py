"""Writing a file that the user asked for, whole or not at all."""

import importlib.util
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from actors.errors import InputError

SENT_FOLDERS = "TROUPE_SENT_FOLDERS"  # In a cluster's job, how the paths of such copies begin


def sent_name(path: str) -> str:
    return f"{zlib.crc32(path.encode()):08x}"


def input_path(path: str) -> Path:
    """Where a folder that an experiment names is: there, unless `submit` has brought a copy."""
    copy = Path(f"{os.environ.get(SENT_FOLDERS)}-{sent_name(path)}").expanduser()
    return copy if SENT_FOLDERS in os.environ and copy.exists() else Path(path).expanduser()


def lasting_path(path: str) -> str:
    """The name to store, by which a resume finds it from any folder. A sent copy keeps its own."""
    is_here = (place := Path(path).expanduser()).exists() and SENT_FOLDERS not in os.environ
    return str(place.absolute()) if is_here else path


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs {' and '.join(missing)}. In troupe's folder, run: pip install '.[{extra}]'"
        )


@contextmanager
def replacing(file: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """A path with the same suffix, which takes the place of `file` if the block succeeds."""
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise InputError(f"{file} should be a file whose name ends in {' or '.join(suffixes)}.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".troupe-", dir=file.parent)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another place.") from error
    with scratch:
        yield (partial := Path(scratch.name, f"partial{file.suffix.lower()}"))
        partial.replace(file)
