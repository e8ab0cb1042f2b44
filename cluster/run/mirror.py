"""A copy of a run's newest checkpoint and its logs at an fsspec URL, from which it can resume.

`mirror.json` is written last and lists the files, so a mirror that is cut off stays whole.
"""

import json
import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from actors.errors import InputError, RunError
from cluster.run_folder import RunFolder
from replay_server.snapshots import Manifest, files_of

FORMAT_VERSION = 1
_INDEX = "mirror.json"
_UNCHANGING = ("checkpoints/", "replay/")
_URGENT_S, _LAST_TRIES_S = 4.0, (0, 5, 30, 60, 200)
log = logging.getLogger("troupe")


def is_url(text: object) -> bool:
    return isinstance(text, str) and "://" in text


def url_of(base: str, folder: RunFolder) -> str:
    return f"{base.rstrip('/')}/{folder.path.name}"


class _Remote:
    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url
        with self.as_input():
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)

    @contextmanager
    def as_input(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each file system has errors of its own.
            raise InputError(
                f"The mirror {self.url} cannot be used ({error}). Check the URL and the "
                "credentials. For s3:// install troupe's s3 extra, and for gs:// its gcs extra."
            ) from error

    def read_index(self) -> dict[str, Any] | None:
        try:
            index = json.loads(self._files.cat_file(f"{self._root}/{_INDEX}"))
        except FileNotFoundError:
            return None
        if index["format"] > FORMAT_VERSION:
            raise InputError(f"The mirror {self.url} has a newer format. Upgrade troupe.")
        return index

    def put(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        if not self._files.async_impl:  # Object stores have no folders, and write whole or not.
            self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._files.pipe_file(f"{path}.tmp", content)
            self._files.mv(f"{path}.tmp", path)
        else:
            self._files.pipe_file(path, content)

    def get(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._files.get_file(f"{self._root}/{name}", str(path))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")


def holds_run(url: str) -> bool:
    with (remote := _Remote(url)).as_input():
        return remote.read_index() is not None


def fetch(url: str, out: str | None) -> RunFolder:
    """Fill a folder that holds no run: `out`, or one in `runs` with the mirrored run's name."""
    folder = RunFolder(out or Path("runs", PurePosixPath(url).name))
    folder.require_unused()
    with (remote := _Remote(url)).as_input():
        if not (index := remote.read_index()):
            raise InputError(
                f"{url} holds no mirrored run. Give checkpoint.mirror/<the run's name>."
            )
        with folder.lock(), tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            for name in index["files"]:
                if ".." in PurePosixPath(name).parts or name.startswith("/"):
                    raise ValueError(f"its index lists {name}")
                remote.get(name, Path(scratch, name))
            # Checkpoints go last, since with one the folder counts as a whole run.
            for path in sorted(Path(scratch).iterdir(), key=lambda p: p.name == "checkpoints"):
                shutil.move(path, folder.path / path.name)
    log.info("Fetched %s into %s.", url, folder.path)
    return folder


class Mirror:
    """Uploads on a thread of its own, so that a slow store delays nothing else."""

    def __init__(self, url: str, folder: RunFolder, run_id: str) -> None:
        self._remote, self._folder, self._id = _Remote(url), folder, run_id
        with self._remote.as_input():
            index = self._remote.read_index()
            self._held: set[str] = set(index["files"] if index else ())
            own = max((path.name for path in folder.checkpoints.glob("[0-9]*")), default="")
            if index and (index["id"] != run_id or index["checkpoint"] > own):
                raise InputError(
                    f"checkpoint.mirror: {url} holds another run, or this one further on. Go on "
                    "with it by troupe resume on that URL, or change out or the mirror."
                )
            self._remote.put(".probe", b"")
            self._remote.delete(".probe")
        self._next: tuple[Path, Manifest | None] | None = None
        self._is_due, self._is_closing, self._is_current = threading.Event(), False, False
        self._thread = threading.Thread(target=self._work, name="troupe-mirror", daemon=True)
        self._thread.start()

    def send(self, checkpoint: Path, replay: Manifest | None) -> None:
        self._next = checkpoint, replay
        self._is_due.set()

    def close(self, is_urgent: bool) -> None:
        """Send the last checkpoint with the run's final state."""
        self._is_closing = True
        self._is_due.set()
        self._thread.join(_URGENT_S if is_urgent else None)
        if self._is_current and not self._thread.is_alive():
            with suppress(OSError):
                self._folder.copied.touch()
        elif self._next and is_urgent:
            log.warning("The mirror keeps an earlier checkpoint, since there is no time to wait.")
        elif self._next:
            raise RunError(
                f"The run is saved in {self._folder.path}, but its end is not in the mirror. "
                "troupe resume tries again."
            )

    def _work(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            if self._is_closing:
                break
            self._try_upload()
        for pause_s in _LAST_TRIES_S:
            time.sleep(pause_s)
            if self._try_upload():
                self._is_current = self._next is not None
                return

    def _try_upload(self) -> bool:
        try:
            if self._next:
                self._upload(*self._next)
        except Exception as error:
            if self._is_closing or not self._is_due.is_set():  # Else it has just been pruned.
                log.warning("The mirror %s is not up to date: %s", self._remote.url, error)
            return False
        return True

    def _upload(self, checkpoint: Path, replay: Manifest | None) -> None:
        folder = self._folder
        small = [folder.config, folder.status, folder.metrics, folder.episodes, folder.evaluations]
        small += [folder.league, *folder.path.glob("best*")]
        paths = [
            *(folder.replay / name for name in (files_of(replay) if replay else ())),
            checkpoint,
            *(
                path
                for path in (*small, folder.log, *folder.path.glob("events.*"))
                if path.exists()
            ),
        ]
        names = {path.relative_to(folder.path).as_posix(): path for path in paths}
        for name, path in names.items():
            if not (name in self._held and name.startswith(_UNCHANGING)):
                self._remote.put(name, path.read_bytes())
                self._held.add(name)
        index = {"format": FORMAT_VERSION, "id": self._id, "checkpoint": checkpoint.name}
        self._remote.put(_INDEX, json.dumps(index | {"files": list(names)}).encode())
        for name in self._held - names.keys():
            self._remote.delete(name)
            self._held.remove(name)
