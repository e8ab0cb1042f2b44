"""The datasets and runs that go with an experiment to a cluster's head."""

from pathlib import Path

from actors.datasets.files import find_dataset
from actors.errors import InputError
from cluster.config.schema import Experiment

# Of a run, whose other files may hold what its weight files leave out
_ONLY_CHECKPOINTS = "--include=/checkpoints/", "--include=/checkpoints/*.safetensors", "--exclude=*"


def folders_to_send(given: Experiment) -> dict[str, tuple[Path, tuple[str, ...]]]:
    """By their names in the experiment, with rsync's filters. Others must be mounted there."""
    found: dict[str, tuple[Path, tuple[str, ...]]] = {}
    for name in given.algorithm.input_folders():
        if ((folder := Path(name).expanduser()) / "checkpoints").is_dir():
            found[name] = folder, _ONLY_CHECKPOINTS
        elif folder.exists() and not (folder.is_file() and Path(name).is_absolute()):
            raise InputError(f"{name} is no run folder, and only those are sent. Give one.")
    if given.data and (dataset := find_dataset(name := given.data.path)):
        if given.learner.count == 1:
            found[name] = dataset, ()
        else:
            _require_mounted("data.path", name, "every learner reads it")
    for wrapper in given.env.wrappers:
        if wrapper.name == "troupe:LearnedRewards":
            _require_mounted("env.wrappers", str(wrapper.kwargs.get("run")), "every actor reads it")
    return found


def _require_mounted(key: str, path: str, cause: str) -> None:
    if not Path(path).is_absolute():
        raise InputError(
            f"{key}: {path} cannot be sent, since {cause}. Put it on all nodes, as by the cluster "
            "file's file_mounts, and give its absolute path there."
        )
