"""What a run's score means, and whether a resume has changed that."""

import json
import zlib
from contextlib import suppress

from actors.errors import InputError
from cluster import credentials
from cluster.config.validation import Tree
from cluster.run_folder import RunFolder


def task_of(config: Tree) -> Tree:
    """The settings on which the meaning of a score depends."""
    env = config["env"]
    keys = "id", "kwargs", "wrappers", "frame_stack", "action_mask", "backend"
    atari = env["atari"] and env["atari"] | {"life_loss": False}
    limit = config["algorithm"].get("max_episode_steps")
    task = {"env": {key: env[key] for key in keys} | {"atari": atari}, "limit": limit}
    overlay = config["eval"]["env"]
    has_overlay = overlay["kwargs"] or overlay["wrappers"] is not None
    scoring = {"env": overlay} if has_overlay else {}
    if (opponents := config["eval"].get("opponents", "auto")) != "auto":
        scoring["opponents"] = opponents
    return task | ({"eval": scoring} if scoring else {})


def digest(task: Tree) -> int:
    return zlib.crc32(json.dumps(task, sort_keys=True).encode())


def has_changed(task: Tree, saved_config: Tree, folder: RunFolder) -> bool:
    """A checkpoint lacks the env's text arguments, so the status file has a digest of them."""
    with suppress(InputError):
        if folder.read_status().get("task", digest(task)) != digest(task):
            return True
    saved_config, _ = credentials.lift_passwords(saved_config)  # As `task` has them
    try:
        return credentials.restored(task_of(saved_config), task) != task
    except InputError:
        return True
