"""Reporting a run to Weights & Biases and MLflow.

Each tracker has a process of its own. Its library therefore cannot hold up training, nor touch the
terminal, the signals or the random generators, and it may go on sending after the run.
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from actors.errors import InputError
from cluster.metrics.tensorboard import POINT_SPACING, grouped
from cluster.metrics.tracker import Snapshot
from cluster.metrics.tracker_process import GRACE_S
from cluster.run_folder import RunFolder, steps_of

CLOSE_TIMEOUT_S = 5.0
_MAX_UNSENT_BYTES = 1 << 20
_NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
log = logging.getLogger("troupe")


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        # Without an origin it is a plain folder, such as the ./wandb that W&B leaves behind.
        if not getattr(find_spec(name), "origin", None):
            raise InputError(
                f"metrics.trackers: {name} is not installed. Run pip install 'troupe-rl[{name}]'."
            )


class ExperimentTrackers:
    def __init__(
        self,
        names: Sequence[str],
        folder: RunFolder,
        run_id: str,
        config: dict[str, Any],
        resumed_at_step: int | None,
    ) -> None:
        """Every start with the same `run_id` continues the same tracked run."""
        if resumed_at_step is not None:
            config = config | {"resumed_at_step": resumed_at_step}
        start = {"folder": str(folder.path), "run_id": run_id, "config": config}
        self._processes = [_TrackerProcess(name, folder, start) for name in dict.fromkeys(names)]
        self._due_s, self._skipped = 0.0, list[Snapshot]()

    def write(self, snapshot: Snapshot) -> None:
        """It never blocks and never raises."""
        if snapshot["seconds"] < self._due_s:
            self._skipped = [snapshot]
        else:
            self._due_s, self._skipped = snapshot["seconds"] * (1 + POINT_SPACING), []
            self._send(snapshot)

    def close(self, state: str) -> None:
        """`state` is finished, stopped or failed. It waits `CLOSE_TIMEOUT_S` at most."""
        for snapshot in self._skipped:
            self._send(snapshot)
        processes, self._processes = self._processes, []
        for process in processes:
            process.send({"state": state})
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        for process in processes:
            process.close(deadline)

    def _send(self, snapshot: Snapshot) -> None:
        for process in self._processes:
            point = {"step": steps_of(snapshot), "time": time.time()}
            process.send(point | {"metrics": grouped(snapshot)})


class _TrackerProcess:
    """Lines of JSON go to `tracker_process.py`, and complaints come back. Neither pipe blocks."""

    def __init__(self, name: str, folder: RunFolder, start: dict[str, Any]) -> None:
        self._name, self._log_path = name, folder.path / f"{name}.log"
        self._unsent, self._warned = b"", False
        self._child: subprocess.Popen[bytes] | None = None
        environment = _NO_TELEMETRY | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment.pop("WANDB_SERVICE", None)  # That of the caller's own W&B runs
        try:
            with self._log_path.open("ab") as errors:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "cluster.metrics.tracker_process", name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    bufsize=0,
                    env=environment,
                    start_new_session=True,  # It must outlast Ctrl-C, to report the stop.
                )
        except OSError as error:
            self._warn(str(error))
            return
        assert self._child.stdin and self._child.stdout
        self._input, self._output = self._child.stdin, self._child.stdout
        for pipe in (self._input, self._output):
            os.set_blocking(pipe.fileno(), False)
        self.send(start)

    def send(self, message: dict[str, Any]) -> None:
        if self._child:
            if len(self._unsent) < _MAX_UNSENT_BYTES:
                self._unsent += json.dumps(message, default=str).encode() + b"\n"
            self._exchange()

    def close(self, deadline: float) -> None:
        if not self._child:
            return
        while self._child.poll() is None and time.monotonic() < deadline:
            self._exchange()
            time.sleep(0.02)
        self._exchange()
        self._input.close()
        self._output.close()
        if self._child.returncode is None:
            # It is not killed, which could leave MLflow's local database half made.
            self._warn(f"sending goes on in the background for up to {GRACE_S:.0f} s")
            threading.Thread(target=self._child.wait, daemon=True).start()
        elif self._child.returncode:
            self._warn("its process ended")

    def _exchange(self) -> None:
        if complaint := self._output.read(4096):
            self._warn(complaint.decode(errors="replace").splitlines()[0])
        try:
            if self._unsent:
                self._unsent = self._unsent[self._input.write(self._unsent) or 0 :]
        except OSError:
            self._unsent = b""
            self._warn("its process ended")

    def _warn(self, reason: str) -> None:
        if not self._warned:
            log.warning(
                "The %s tracker is behind: %s. Training is not affected. See %s.",
                *(self._name, reason.rstrip("."), self._log_path),
            )
        self._warned = True
