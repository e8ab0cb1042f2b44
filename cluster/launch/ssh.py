"""Reaching a cluster's node by SSH."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actors.errors import InputError, RunError

CACHE = Path("~/.cache/troupe")
NODE_SCRIPT = "~/.troupe/bundle/troupe/deploy/node.sh"
_SSH_FAILED, _NOT_FOUND, _RSYNC_FILES_VANISHED = 255, 127, 24


class Unreachable(InputError):
    """No node answers there."""


class NotSetUp(Unreachable):
    """One does, but `troupe up` has not been run."""


def known_hosts(cluster_name: str) -> Path:
    """Clouds hand addresses on to other machines, so `troupe up` begins this file afresh."""
    folder = CACHE.expanduser() / "known_hosts"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / cluster_name.encode().hex()


def require_programs() -> None:
    if missing := [name for name in ("ssh", "rsync") if not shutil.which(name)]:
        raise InputError(f"A cluster is reached by {' and '.join(missing)}. Install that here.")


class Node:
    def __init__(self, address: str, auth: dict[str, Any], cluster_name: str) -> None:
        require_programs()
        key = auth.get("ssh_private_key")
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 15,
            "IdentitiesOnly": "yes",  # A server allows few tries, and an agent may hold many keys.
            "LogLevel": "ERROR",
            "ServerAliveInterval": 15,
            "StrictHostKeyChecking": "accept-new",
            "UserKnownHostsFile": f'"{known_hosts(cluster_name)}"',
            "ExitOnForwardFailure": "yes",
            "ProxyCommand": auth.get("ssh_proxy_command"),
        }
        self._ssh = ["ssh", *(["-i", str(Path(key).expanduser())] if key else [])]
        self._ssh += [f"-o{name}={value}" for name, value in options.items() if value]
        self._login = f"{auth['ssh_user']}@{address}"

    def run(self, *words: str) -> int:
        """Run `node.sh` with these words, which stay text. Its output is ours."""
        return self._run(words, stdin=subprocess.DEVNULL).returncode

    def ask(self, verb: str, **arguments: Any) -> Any:
        """Call `head_agent`. Arguments go by stdin, since some are secrets."""
        request = json.dumps(arguments).encode()
        result = self._run(["agent", verb], input=request, stdout=subprocess.PIPE)
        if result.returncode:
            raise RunError(f"troupe failed on {self._login}; its output is above.")
        answer = json.loads(result.stdout.splitlines()[-1])  # A login may print a greeting.
        if "error" in answer:
            raise (InputError if answer["is_input"] else RunError)(answer["error"])
        return answer["result"]

    def send(self, source: Path, target: str, *options: str) -> None:
        self._rsync(*options, f"{source.absolute()}/", f"{self._login}:{target}/")

    def fetch(self, source: str, target: Path, *options: str) -> None:
        self._rsync(*options, f"{self._login}:{source}/", f"{target.absolute()}/")

    def tunnel(self, ports: dict[int, int]) -> subprocess.Popen[bytes]:
        """From loopback here to loopback there, until its stdin is closed."""
        forwards = [f"-L127.0.0.1:{here}:127.0.0.1:{there}" for here, there in ports.items()]
        return subprocess.Popen([*self._ssh, *forwards, self._login, "cat"], stdin=subprocess.PIPE)

    def _run(self, words: Sequence[str], **pipes: Any) -> subprocess.CompletedProcess[bytes]:
        sys.stdout.flush()
        command = (
            f"test -e {NODE_SCRIPT} || exit {_NOT_FOUND}; bash {NODE_SCRIPT} {shlex.join(words)}"
        )
        result = subprocess.run([*self._ssh, self._login, command], **pipes)
        if result.returncode == _SSH_FAILED:
            raise Unreachable(
                f"Cannot reach {self._login} by SSH. Check the address and the auth section in the "
                "cluster file, and that the machine lets this one in."
            )
        if result.returncode == _NOT_FOUND:
            raise NotSetUp(f"troupe is not set up on {self._login}. Run troupe up first.")
        return result

    def _rsync(self, *words: str) -> None:
        # rsync splits this itself, and knows only doubled quotes for an escape.
        shell = " ".join("'" + word.replace("'", "''") + "'" for word in self._ssh)
        result = subprocess.run(["rsync", "-rltpz", "-e", shell, *words], stdout=sys.__stderr__)
        if result.returncode not in (0, _RSYNC_FILES_VANISHED):
            raise RunError(
                f"Copying to or from {self._login} failed. Try again; it goes on from there."
            )
