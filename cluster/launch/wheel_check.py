"""Finding out, before any machine is billed, whether the nodes' packages will install there."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import uv

from actors.errors import InputError, RunError

_ARM_MACHINES = re.compile(r"(a1|[a-z]+\d+g[a-z]*|p\d+e-gb\d+)\.|(t2a|c4a|n4a|a4x)-")  # AWS|Google
_GLIBC = "2_39"  # That of Ubuntu 24.04, which the cluster files name
_NO_SOLUTION, _TIMEOUT_S = "No solution found", 300
_PIP_SETTINGS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}


def architectures(config: dict[str, Any]) -> set[str]:
    """Those of a cloud's machine types. Other cluster files do not tell."""
    nodes = [
        each.get("node_config", {}) for each in config.get("available_node_types", {}).values()
    ]
    kinds = filter(None, (node.get("InstanceType") or node.get("machineType") for node in nodes))
    return {"aarch64" if _ARM_MACHINES.match(kind.split("/")[-1]) else "x86_64" for kind in kinds}


def require_wheels(requirements: Sequence[str], python: str, config: dict[str, Any]) -> None:
    """For each of the nodes' architectures or, where those are unknown, for either of the two."""
    known, conflicts = architectures(config), {}
    for architecture in sorted(known or ("x86_64", "aarch64"), reverse=True):
        if conflict := _conflict(requirements, python, architecture):
            conflicts[architecture] = conflict
        elif not known:
            return
    for architecture, conflict in conflicts.items():
        names = [re.split(r"[\[=]", each)[0] for each in requirements]
        named = [name for name in names if re.search(rf"(?<![\w-]){name}(\[\w+\])?==", conflict)]
        packages = " ".join(named) or "PACKAGE"
        raise InputError(
            f"The nodes (Linux on {architecture}, Python {python}) could not install "
            f"{', '.join(named) or 'the packages that are here'} from wheels, so no machine was "
            f"started. {conflict}\nInstall a version here that has such a wheel, or uninstall the "
            "package if the experiment does not need it. To build it on the nodes instead, give "
            "them a compiler, and end head_setup_commands and worker_setup_commands with: "
            f"~/.troupe/env/bin/python -m pip install {packages}"
        )


def _conflict(requirements: Sequence[str], python: str, architecture: str) -> str | None:
    """uv's explanation, if there is no solution. pip would judge markers by this machine."""
    words = [
        *(uv.find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-config", "--color=never"),
        *("--only-binary=:all:", "--index-strategy=unsafe-best-match", "--system-certs"),  # As pip
        f"--python={sys.executable}",
        f"--python-version={python}",
        f"--python-platform={architecture}-manylinux_{_GLIBC}",
    ]
    try:
        result = subprocess.run(
            words,
            input="\n".join(requirements),
            env=_index_settings() | dict(os.environ),
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        output = f"It gave no answer in {_TIMEOUT_S} s."
    else:
        if not result.returncode:
            return None
        output = " ".join(re.sub(r"[^\x20-\x7e]", " ", result.stderr).split())
        output = re.sub(r"://[^/\s]*@", "://", output)  # An index's address may hold a token.
        if _NO_SOLUTION in output:
            return output[output.index(_NO_SOLUTION) :]
    raise RunError(
        "The package index could not be asked for the nodes' packages, so no machine was started. "
        f"Check the network and pip's index settings. {output}"
    )


def _index_settings() -> dict[str, str]:
    """pip's, which uv does not read by itself. There are none if this Python has no pip."""
    words = [sys.executable, "-m", "pip", "config", "list"]
    listed = subprocess.run(words, capture_output=True, text=True).stdout
    variables = {}
    for section in ("global", "install", ":env:"):  # The later one wins.
        for key, text in re.findall(rf"^{section}\.([\w-]+)=(.*)", listed, re.M):
            if name := _PIP_SETTINGS.get(key):
                value = ast.literal_eval(text)
                variables[name] = ",".join(value.split()) if key == "find-links" else value
    return variables
