"""The folder that holds one run."""

import io
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from actors.errors import InputError
from learner import checkpoints
from learner.checkpoints import Checkpoint

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.status = self.path / "status.json"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best.safetensors"
        self.replay = self.path / "replay"

    @classmethod
    def named(cls, name: str) -> "RunFolder":
        """Make `runs/<name>-<time>`, with a number after it if that is taken."""
        stem = re.sub(r"[^\w.-]+", "-", name).strip("-") + time.strftime("-%Y%m%d-%H%M%S")
        for attempt in itertools.count(1):
            folder = cls(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            try:
                folder.path.mkdir(parents=True)
                break
            except OSError as error:
                if not folder.path.is_dir():
                    raise folder._unwritable(error) from error
        return folder

    def require_unused(self) -> None:
        ours = (self.config, self.status, self.metrics, self.episodes, self.checkpoints, self.best)
        if found := [path.name for path in ours if path.exists()]:
            raise InputError(
                f"out: {self.path} already holds a run ({found[0]}). Choose another folder, or "
                "go on with that run by troupe resume."
            )

    def require_checkpoint(self) -> None:
        if not checkpoints.has_checkpoint(self.checkpoints):
            raise InputError(
                f"{self.path} holds no run with a checkpoint. Give the folder that troupe train "
                "printed."
            )

    def load_checkpoint(self, best: bool = False) -> Checkpoint:
        self.require_checkpoint()
        return checkpoints.load(self.best) if best else checkpoints.load_newest(self.checkpoints)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only command that writes here. The lock dies with its process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"Another troupe command is running in {self.path}. Stop it first."
            ) from error
        except OSError as error:
            raise self._unwritable(error) from error
        with held:
            yield

    def write_config(self, settings: dict[str, Any]) -> None:
        text = io.StringIO()
        YAML().dump(settings, text)
        _replace(self.config, text.getvalue())

    def write_status(self, state: str, metrics_url: str | None) -> None:
        status = {"pid": os.getpid(), "state": state, "metrics_url": metrics_url}
        _replace(self.status, json.dumps(status | {"format": FORMAT_VERSION}) + "\n")

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"out: cannot write to {self.path} ({error.strerror}). Choose another.")


def _replace(path: Path, text: str) -> None:
    partial = path.with_suffix(".tmp")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
