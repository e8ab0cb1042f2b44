"""Running a peer's program from `peer_programs/`, and reading its progress."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from harness import peer_python

HERE = Path(__file__).parent.resolve()
_WARM_UP_S, _LEAST_REPORTS = 3.0, 3


class Progress(NamedTuple):
    seconds: float  # Since the program was started
    steps: int  # Both collected and trained on
    score: float | None = None
    unclocked_s: float = 0.0  # Spent on measuring that score


def progress(peer: str, settings: dict[str, Any]) -> Iterator[Progress]:
    """Each rise of its steps. Closing this ends the program, and all that it has started."""
    python = peer_python(peer)
    program = HERE / "peer_programs" / f"run_{settings.get('program', peer)}.py"
    words = [python, program, json.dumps(settings)]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        started, steps = time.monotonic(), 0
        variables = os.environ | {"PYTHONPATH": str(HERE.parent), "HOME": scratch}
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=log, text=True,
            cwd=scratch, env=variables, process_group=0,
        ) as process:  # fmt: skip
            try:
                for line in process.stdout:
                    if line.startswith('{"steps"') and (told := json.loads(line))["steps"] > steps:
                        steps = told["steps"]
                        yield Progress(time.monotonic() - started, **told)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        sys.exit(f"{log.read()[-4000:]}\n{peer} ended by itself.")


def rate(peer: str, settings: dict[str, Any], seconds: float) -> float:
    """Steps a second, from a little after its first update."""
    with closing(progress(peer, settings)) as reports:
        warm_at = next(reports).seconds + _WARM_UP_S
        first = next(report for report in reports if report.seconds >= warm_at)
        last = next(
            report
            for count, report in enumerate(reports, 1)
            if report.seconds >= first.seconds + seconds and count >= _LEAST_REPORTS
        )
    return (last.steps - first.steps) / (last.seconds - first.seconds)
