"""The folder that holds one run."""

import fcntl
import io
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from actors.errors import InputError, RunError

if TYPE_CHECKING:
    from learner.checkpoints import Checkpoint

FORMAT_VERSION = 1
_TAIL_BYTES = 1 << 17


def dated(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") + time.strftime("-%Y%m%d-%H%M%S")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.status = self.path / "status.json"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes.jsonl"
        self.evaluations = self.path / "evaluations.jsonl"
        self.league = self.path / "league.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best.safetensors"
        self.current = self.path / ".current.safetensors"  # A live run's answer to `troupe eval`
        self.replay = self.path / "replay"
        self.log = self.path / "log.txt"  # Of a submitted run
        # There while the folder equals a copy elsewhere: in the mirror, or across a `troupe pull`.
        self.copied = self.path / ".copied"

    @classmethod
    def named(cls, name: str) -> RunFolder:
        """Make `runs/<name>-<time>`, with a number after it if that is taken."""
        stem = dated(name)
        for attempt in itertools.count(1):
            folder = cls(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            try:
                folder.path.mkdir(parents=True)
                break
            except OSError as error:
                if not folder.path.is_dir():
                    raise folder._unwritable(error) from error
        return folder

    def require_unused(self, only_checkpoints_count: bool = False) -> None:
        ours = (self.config, self.status, self.metrics, self.episodes, self.checkpoints, self.best)
        found = [path.name for path in ours if path.exists()]
        if found and (self.has_checkpoint() or not only_checkpoints_count):
            raise InputError(
                f"out: {self.path} already holds a run ({found[0]}). Choose another folder, or "
                "go on with that run by troupe resume."
            )

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("[0-9]*.safetensors"))

    def require_checkpoint(self) -> None:
        if not self.has_checkpoint():
            raise InputError(
                f"{self.path} holds no run with a checkpoint. Give the folder that troupe train "
                "printed."
            )

    def load_checkpoint(self, best: bool = False) -> Checkpoint:
        from learner import checkpoints  # It needs torch, for which `troupe status` must not wait.

        self.require_checkpoint()
        return checkpoints.load(self.best) if best else checkpoints.load_newest(self.checkpoints)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only command that writes here. The lock dies with its process."""
        from filelock import FileLock, Timeout  # It loads asyncio, which would slow `--help`.

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".lock").acquire(timeout=0.3)  # `is_live` may hold it.
        except Timeout as error:
            raise InputError(
                f"Another troupe command is running in {self.path}. Stop it first."
            ) from error
        except OSError as error:
            raise self._unwritable(error) from error
        with held:
            yield

    def is_live(self) -> bool:
        """Whether a command is running here. `status.json` outlasts one that is killed."""
        try:
            with (self.path / ".lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def read_status(self) -> dict[str, Any]:
        try:
            status = json.loads(self.status.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.path} holds no run. Give the folder that troupe train printed, or for a "
                "submitted run its name and --cluster."
            ) from error
        if status["state"] == "running" and not self.is_live():
            return status | {"state": "killed", "metrics_url": None}
        return status

    def recent_metrics(self) -> list[dict[str, Any]]:
        return read_lines(self.metrics, _TAIL_BYTES)

    def write_config(self, settings: dict[str, Any]) -> None:
        text = io.StringIO()
        YAML().dump(settings, text)
        write_whole(self.config, text.getvalue())

    def write_status(self, state: str, metrics_url: str | None, **more: object) -> None:
        status = {"pid": os.getpid(), "state": state, "metrics_url": metrics_url, **more}
        text = json.dumps(status | {"format": FORMAT_VERSION}) + "\n"
        try:
            write_whole(self.status, text)
        except RunError:
            if state != "failed":
                raise
            # A full disk still allows writing over a file.
            with suppress(OSError), self.status.open("r+") as file:
                file.truncate(file.write(text))

    def set_best_aside(self, env_steps: int) -> Path | None:
        """Keep the best policy so far under another name."""
        names = (
            f"best-until-{env_steps}{f'-{n}' * bool(n)}.safetensors" for n in itertools.count()
        )
        free = next(self.path / name for name in names if not (self.path / name).exists())
        return self.best.replace(free) if self.best.exists() else None

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"out: cannot write to {self.path} ({error.strerror}). Choose another.")


def read_lines(path: Path, last_bytes: int | None = None) -> list[dict[str, Any]]:
    lines = []
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - last_bytes) if last_bytes else 0)
        for line in file:
            with suppress(ValueError):  # The first and the last may be partial.
                lines.append(json.loads(line))
    return lines


def write_whole(path: Path, text: str) -> None:
    partial = path.with_suffix(".tmp")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"Could not write {path}: {error.strerror}.") from error


def steps_of(metrics: dict[str, Any]) -> int:
    """How far a run has come: its env steps, or if it has no actors, those trained on."""
    return metrics.get("env_steps") or metrics.get("trained_steps", 0)
