"""Starting a server that never outlives this process."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# The subshell reads from us, and so learns of our end even if we are killed. It then clears up.
_WATCH_PARENT = 'exec 3<&0; (read _ <&3; rm -rf "$0"; kill -KILL 0) & exec "$@"'


def start_child(
    words: Sequence[str | Path], scratch: Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """It writes to `scratch/log`. Closing its stdin kills it, and deletes `scratch`."""
    with (scratch / "log").open("w") as output:
        return subprocess.Popen(
            ["sh", "-c", _WATCH_PARENT, scratch, *words],
            cwd=scratch,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # So that a Ctrl-C leaves it to us to end it
        )
