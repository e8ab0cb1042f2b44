"""Why the autoscaler on this head cannot add nodes: a quota, no capacity, or a failed set-up.

Only its log has the cloud's answer. `ray status` reports such a failure without the cause.
"""

import os
import re
from datetime import datetime, timedelta
from pathlib import Path

_RECENT = timedelta(minutes=5)  # While nodes are wanted, it tries again every few seconds.
_TAIL_BYTES, _MOST_CHARACTERS = 1 << 21, 500
_FAILURE = re.compile(
    r"^(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+\t\w+ \S+ -- "
    r"(?:Failed to launch \d+ node\S* of type (?P<type>\S+)[:.]"
    r"|Ray installation failed on instance \S+:)"
    r" (?:Node Launch Exception )?(?P<cause>.*)",
    re.MULTILINE,
)


def _path() -> Path:
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"  # As Ray does
    return Path(folder, "ray/session_latest/logs/monitor.log")


def recent_failures() -> dict[str, str]:
    """The latest cause, by what has failed."""
    try:
        with _path().open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:  # There is no autoscaler.
        return {}
    causes = {}
    for found in _FAILURE.finditer(text):
        if datetime.now() - datetime.fromisoformat(found["time"]) < _RECENT:
            what = f"start nodes of type {found['type']}" if found["type"] else "set up a new node"
            causes[f"The autoscaler could not {what}"] = found["cause"][:_MOST_CHARACTERS]
    return causes
