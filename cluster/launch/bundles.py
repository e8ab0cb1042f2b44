"""Gathering what is sent to a cluster: troupe itself, and the user's code."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from actors.errors import InputError
from cluster import code_bundle
from cluster.launch import node_packages
from cluster.paths import DEPLOY, PACKAGES, ROOT

# Ray's job API takes 100 MiB, troupe included.
MAX_BYTES = 100_000_000


def copy_troupe(target: Path) -> None:
    skipped = shutil.ignore_patterns("__pycache__")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, target / name, ignore=skipped, dirs_exist_ok=True)
    shutil.copytree(DEPLOY, target / "troupe/deploy", dirs_exist_ok=True)


def write_node_bundle(target: Path, requirements: Iterable[str]) -> None:
    shutil.rmtree(target, ignore_errors=True)
    copy_troupe(target)
    (target / "requirements.txt").write_text("".join(f"{each}\n" for each in requirements))
    (target / "python-version").write_text(node_packages.python_version())


def _is_run_or_environment(path: Path) -> bool:
    return any((path / mark).exists() for mark in ("status.json", "pyvenv.cfg", "conda-meta"))


def users_files(modules: Iterable[str], working_dir: str | None) -> dict[Path, Path]:
    """Each file to send, by its place in the job's folder."""
    roots = list(code_bundle.roots(modules))
    roots += [path.parent for path in Path.cwd().glob("*/__init__.py")]
    if working_dir is not None:
        if not (folder := Path(working_dir).expanduser()).is_dir():
            raise InputError(f"cluster.runtime_env.working_dir: {folder} is no folder. Correct it.")
        roots += [path for path in folder.absolute().iterdir() if not path.name.startswith(".")]
    files, total = {}, 0
    for root in {root.name: root for root in roots if root.stem not in PACKAGES}.values():
        for path in code_bundle.files(root, skip=_is_run_or_environment):
            files[path.relative_to(root.parent)] = path
            if (total := total + path.stat().st_size) > MAX_BYTES:
                raise InputError(
                    f"With {root}, the code to send exceeds {MAX_BYTES // 10**6} MB. Move large "
                    "assets out of it, and into the cluster file's file_mounts."
                )
    return files


def write_job_bundle(files: dict[Path, Path], target: Path) -> None:
    for place, path in files.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target / place)
    copy_troupe(target)
