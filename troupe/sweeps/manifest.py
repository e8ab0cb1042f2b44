"""sweep.json: the settings that a sweep began with, and to which every later command must keep."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from actors.errors import InputError
from cluster.config.schema import Resolved
from cluster.config.validation import Tree
from cluster.run_folder import FORMAT_VERSION, write_whole
from troupe import experiments, yaml_reader

_FREE_TO_CHANGE = "seed", "out", "checkpoint", "metrics"
_USERS_KEYS = "kwargs", "env_vars", "resources"


def reconcile(
    home: Path, names: list[str], points: Sequence[Resolved], sizes: list[Tree]
) -> list[Tree]:
    """Refuse settings other than those of the runs in `home`. Return the sizes to go on with."""
    wanted = {
        name: {"settings": _settings(point.config, point), "size": size}
        for name, point, size in zip(names, points, sizes, strict=True)
    }
    file, configs = home / "sweep.json", sorted(home.glob("*/config.yaml"))
    if configs:
        if file.exists():
            begun = _read(file)
            _require_same_grid(home, begun.keys() ^ wanted.keys())
        else:  # Release 0.3.0 wrote no such file, and gave every run the whole machine.
            found = {path.parent.name.rpartition("-seed=")[0]: path for path in configs}
            _require_same_grid(home, found.keys() - wanted.keys())
            begun = {name: each | {"size": {}} for name, each in wanted.items()}
            for name, point in zip(names, points, strict=True):
                if name in found:
                    config = yaml_reader.read_config(found[name])
                    begun[name]["settings"] = _settings(config, point)
        for name, each in wanted.items():
            for key, was, now in _differences(begun[name]["settings"], each["settings"]):
                raise _refusal(home, f"with other settings: {key} is {was} there, and {now} here")
            each["size"] = begun[name]["size"]
    write_whole(file, json.dumps({"format": FORMAT_VERSION, "points": wanted}, indent=1) + "\n")
    return [each["size"] for each in wanted.values()]


def _settings(config: Tree, point: Resolved) -> Tree:
    """As they are stored, and so without secrets. What the machine decides stays `auto`."""
    config = experiments.override(config, dict.fromkeys(point.machine_keys, "auto"))
    return {key: value for key, value in config.items() if key not in _FREE_TO_CHANGE}


def _read(file: Path) -> Tree:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT_VERSION:
            raise InputError(f"{file} has a newer format. Upgrade troupe.")
        points = stored["points"].items()
        return {name: {k: dict(each[k]) for k in ("settings", "size")} for name, each in points}
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} cannot be read. Put it back, or choose another out.") from error


def _differences(was: Any, now: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str, str]]:
    if isinstance(was, dict) and isinstance(now, dict):
        # A key of troupe's that only one side has comes from another release.
        is_users = any(key in _USERS_KEYS for key in path)
        for key in was | now:
            if is_users or (key in was and key in now):
                yield from _differences(was.get(key), now.get(key), (*path, key))
    elif was != now:
        texts = [json.dumps(value, sort_keys=True) for value in (was, now)]
        if texts[0] != texts[1]:  # NaN differs from itself.
            yield ".".join(path), texts[0], texts[1]


def _require_same_grid(home: Path, unmatched: set[str]) -> None:
    if unmatched:
        raise _refusal(home, f"of another grid, which differs in {min(unmatched) or 'its names'}")


def _refusal(home: Path, how: str) -> InputError:
    return InputError(
        f"out: {home} already holds runs {how}. Repeat the sweep's settings to resume it, or "
        "choose another folder."
    )
