"""Which settings a resumed run goes on with, and which of them may not change."""

from typing import Any

from actors.arguments import expand
from actors.errors import InputError
from cluster import credentials
from cluster.config.validation import Tree
from cluster.run_folder import RunFolder
from learner.algorithms import find_algorithm
from learner.checkpoints import Checkpoint
from troupe import experiments, yaml_reader


def settings_to_resume(folder: RunFolder, checkpoint: Checkpoint, overrides: Tree) -> Tree:
    """They come from config.yaml, so that edits to it count and are never overwritten."""
    saved = checkpoint.run["config"]
    found = yaml_reader.read_config(folder.config) if folder.config.exists() else saved
    tree = experiments.load(found)[0]
    network = tree.get("network")
    tree = tree | {"network": saved["network"] | (network if isinstance(network, dict) else {})}
    for dotted in checkpoint.run["machine_keys"]:
        section, key = dotted.split(".")
        if isinstance(tree.get(section), dict) and tree[section].get(key) == saved[section][key]:
            tree = experiments.override(tree, {dotted: "auto"})
    return credentials.restored(experiments.override(tree, overrides), {})


def require_same_policy(before: Tree, after: Tree) -> None:
    name = expand(before["algorithm"]["name"], "algorithm.name")
    fixed = [("algorithm", key) for key in ("name", *find_algorithm(name).settings.fixed_on_resume)]
    fixed.append(("env", "id"))
    if before.get("replay"):  # Masks lie in its rows.
        fixed.append(("env", "action_mask"))
    fixed += [("network", key) for key in before["network"] if key != "precision"]
    fixed += [("agents", key) for key in before.get("agents") or ()]
    for section, key in fixed:
        was, keys = before[section].get(key), after.get(section)
        now: Any = keys.get(key, was) if isinstance(keys, dict) else was
        if was is not None and now not in (was, "auto") and str(now).lower() != str(was).lower():
            raise InputError(
                f"{section}.{key} cannot change on resume: the run has {was}. Start a new run."
            )
