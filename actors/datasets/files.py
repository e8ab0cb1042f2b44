"""Finding, opening and writing Minari's files. Nothing is downloaded, imported or unpickled."""

import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym

from actors.errors import InputError
from actors.files import input_path, require_extra

HOW_TO_MAKE_ONE = "To make one from a run, use: troupe record RUN FOLDER"
_STEPS_PER_WRITE = 1000  # Each write opens the file, and rewrites the metadata.


def find_dataset(name: str) -> Path | None:
    """The folder that holds its metadata.json. `name` is a folder, or the id of a local dataset."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = input_path(name) / "data", input_path(name), home / name / "data"
    return next((each.absolute() for each in places if (each / "metadata.json").is_file()), None)


def open_storage(name: str) -> Any:
    """Its MinariStorage."""
    require_extra("datasets", "minari", "h5py", "PIL")
    from minari.dataset.minari_storage import MinariStorage

    if not (folder := find_dataset(name)):
        raise InputError(
            f"data.path: there is no Minari dataset at {name}, and none of that id on this "
            f"machine. {HOW_TO_MAKE_ONE}. To fetch a public one, use: minari download ID"
        )
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # Without them Minari would build the env that the file names, and so import its module.
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError("it does not state its observation_space and action_space")
        storage = MinariStorage.read(folder)
        episodes = int(storage.total_episodes)
    except ImportError as error:
        raise InputError(f"data.path: {name} needs a package. {error}") from error
    except Exception as error:  # Minari checks a file by assertions and look-ups.
        raise InputError(
            f"data.path: {folder} cannot be read ({error!r}). Copy or record it again."
        ) from error
    if episodes < 1:
        raise InputError(f"data.path: {name} has no episodes. {HOW_TO_MAKE_ONE}")
    return storage


def has_jpegs(storage: Any, spaces: Iterable[gym.Space]) -> bool:
    from minari.dataset.minari_storage import is_image_space

    return storage.jpeg_encoding and any(map(is_image_space, spaces))


def write_dataset(
    folder: Path,
    spaces: tuple[gym.Space, gym.Space],
    episodes: Iterable[dict[str, Any]],
    **about: Any,
) -> None:
    """Whole or not at all. An episode has the fields of Minari's EpisodeBuffer."""
    require_extra("datasets", "minari", "h5py", "PIL")
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose a new folder.")
    name = re.sub(r"[^-\w]", "_", folder.absolute().name)
    about["dataset_id"] = name if re.search(r".-v\d+$", name) else f"{name}-v0"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".troupe-", dir=folder.parent) as scratch:
            (partial := Path(scratch, "partial").absolute()).mkdir()
            storage = MinariStorage.new(partial / "data", *spaces, jpeg_encoding=False)
            storage.update_metadata(about | {"minari_version": minari.__version__})
            held: list[Any] = []
            for episode in episodes:
                held.append(EpisodeBuffer(**episode))
                if sum(len(each.rewards) for each in held) >= _STEPS_PER_WRITE:
                    storage.update_episodes(held)
                    held.clear()
            storage.update_episodes(held)
            partial.replace(folder)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error}. Choose another place.") from error
