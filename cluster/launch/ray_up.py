"""Running Ray's launcher in a process of its own, and showing its steps in place of its log.

Only a process can be ended at any point: after Ctrl-C, the launcher's threads would go on.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from actors.errors import RunError

_STEP, _FAILURE = "troupe step: ", "troupe failure: "  # node.sh marks its steps in the same way.
_STEPS = {
    "up_started": "[1/5] Preparing access to the machines",
    "acquiring_new_head_node": "[2/5] Starting the head",
    "head_node_acquired": "[3/5] Waiting for SSH on the head",
    "ssh_control_acquired": "[4/5] Setting up the head",
    "start_ray_runtime": "[5/5] Starting Ray and monitoring",
}
_COLOUR = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
_RECORD = re.compile(r"^[\d-]+ [\d:,]+\s\w+ \S+ -- ")
# Ray wrongly warns that no `ray start` is run, and ssh greets and takes its leave.
_CHATTER = re.compile(
    r"[\d-]+ [\d:,]+\s(V*INFO|SUCC|WARN\w*) |Potential fix: add `--autoscaling"
    r"|Warning: Permanently added|(Shared c|C)onnection to \S+ closed\."
)
_RAYS_POST_MORTEM, _LAST_LINES = "New status: update-failed", 15


def run(config: dict[str, Any], log: Path) -> None:
    """Create or update the head. The launcher has ended by the time that this returns or raises."""
    log.parent.mkdir(parents=True, exist_ok=True)
    print(f"Ray's log is in {log}.", file=sys.stderr)
    with (
        tempfile.NamedTemporaryFile("w", suffix=".yaml") as cluster_file,
        log.open("w", buffering=1, encoding="utf-8") as log_file,
    ):
        json.dump(config, cluster_file, ensure_ascii=False)
        cluster_file.flush()
        with subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__, cluster_file.name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as launcher:
            try:
                account = _follow(launcher.stdout or (), log_file)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(launcher.pid, signal.SIGKILL)
                raise
    if launcher.returncode:
        raise RunError(account)


def _follow(lines: Iterable[str], log: TextIO) -> str:
    """Print each step, and return what to say if the last one has failed."""
    began, step, cause, output = time.monotonic(), "Starting Ray's launcher", "", list[str]()
    for line in lines:
        log.write(line := _COLOUR.sub("", line))
        if line.startswith(_STEP):
            step, output = line.removeprefix(_STEP).strip(), []
            minutes, seconds = divmod(int(time.monotonic() - began), 60)
            print(f"{minutes:2}:{seconds:02}  {step}", file=sys.stderr)
        elif line.startswith(_FAILURE):
            cause = json.loads(line.removeprefix(_FAILURE))
        elif _RAYS_POST_MORTEM in line:
            output.append(_RAYS_POST_MORTEM)
        elif line.strip() and not _CHATTER.match(line) and _RAYS_POST_MORTEM not in output[-1:]:
            output.append(_RECORD.sub("", line.rstrip()))
    said = [f"  {line}" for line in dict.fromkeys(output) if line != _RAYS_POST_MORTEM]
    return "\n".join([f'troupe up failed at "{step}". {cause}', *said[-_LAST_LINES:]])


def _launch(cluster_file: str) -> None:
    from ray.autoscaler import sdk

    from cluster.ray_backend.private_api import on_launch_event

    for event, step in _STEPS.items():
        on_launch_event(event, partial(print, f"\n{_STEP}{step}"))
    sdk.configure_logging(log_style="record")
    try:
        sdk.create_or_update_cluster(cluster_file, no_config_cache=True)
    except Exception as error:
        print(f"\n{_FAILURE}{json.dumps(f'{error!s:.1000}' or repr(error))}")
        sys.exit(1)


if __name__ == "__main__":
    _launch(sys.argv[1])
