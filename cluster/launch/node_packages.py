"""What a cluster's nodes install: this machine's Python, and its versions of troupe's packages."""

import importlib.metadata as metadata
import re
import sys
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# Ray needs one patch version on all nodes, and they take it from conda-forge, which gets a release
# later than a laptop may. It has every 3.14 up to this one.
NEWEST_PYTHON = (3, 14, 8)
_OPTIONAL_EXTRAS = (
    "aws",
    "gcp",
    "s3",
    "gcs",
    "box2d",
    "datasets",
    "envpool",
    "games",
    "mujoco",
    "pettingzoo",
    "wandb",
    "mlflow",
)
_LINUX = {"sys_platform": "linux", "platform_system": "Linux"}


def python_version() -> str:
    return ".".join(map(str, min(sys.version_info[:3], NEWEST_PYTHON)))


def requirements(setup_commands: Iterable[str] = ()) -> list[str]:
    """Pins, without the packages that the cluster file's own commands install."""
    names = {needed.name for needed in _requires("troupe-rl", "")} - {"uv"}  # uv serves only here.
    for needed in _requires("troupe-rl", ""):
        names.update(*(_members(needed.name, extra) for extra in needed.extras))
    for extra in _OPTIONAL_EXTRAS:
        if all(map(_version, members := _members("troupe-rl", extra))):
            names |= members
    wanted = set(map(canonicalize_name, names)) - _installed_by(setup_commands)
    return [
        # The nodes run Ray's job server, whether or not this machine could.
        f"{'ray[default]' if name == 'ray' else name}=={version}"
        for name in sorted(wanted)
        if (version := _version(name))
    ]


def _requires(package: str, extra: str) -> list[Requirement]:
    """What the extra adds, both here and on Linux. The empty extra is the package itself."""

    def applies(needed: Requirement, extra: str) -> bool:
        if not (marker := needed.marker):
            return not extra
        return marker.evaluate({"extra": extra}) and marker.evaluate({"extra": extra} | _LINUX)

    listed = map(Requirement, metadata.requires(package) or ())
    return [each for each in listed if applies(each, extra) and not (extra and applies(each, ""))]


def _members(package: str, extra: str) -> set[str]:
    """Looks within `gymnasium[box2d]`, since Gymnasium is here whether or not Box2D is."""
    names = set()
    for needed in _requires(package, extra):
        names.add(needed.name)
        if _version(needed.name):
            names.update(*(_members(needed.name, inner) for inner in needed.extras))
    return names


def _version(package: str) -> str | None:
    try:
        return metadata.version(package).partition("+")[0]  # A node picks its own build of torch.
    except metadata.PackageNotFoundError:
        return None


def _installed_by(commands: Iterable[str]) -> set[str]:
    lists = re.findall(
        r"\.troupe/env/bin/(?:python -m )?pip install([^;&|\n]*)", "\n".join(commands)
    )
    return set(map(canonicalize_name, re.findall(r"""\s['"]?(\w[\w.-]*)""", "".join(lists))))
