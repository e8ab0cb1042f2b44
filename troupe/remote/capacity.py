"""Refusing an experiment whose learners could never all find a place in a cluster."""

import math
from typing import Any

from actors.errors import InputError
from cluster.config.schema import Experiment


def require_room_for_learners(given: Experiment, config: dict[str, Any]) -> None:
    """By the `resources` that a cluster file states. The first learner is on the head."""
    learner, types = given.learner, config.get("available_node_types")
    if learner.count == 1:
        return
    given.algorithm.require_split(learner.count)
    if not types:  # Such a file does not say what its machines have.
        return
    head = types[config["head_node_type"]].get("resources", {})
    on_gpus = learner.device.startswith("cuda") or (learner.device == "auto" and head.get("GPU"))
    bundle = {"CPU": 1 if learner.threads == "auto" else learner.threads}
    bundle |= {"GPU": 1} if on_gpus else {}
    room = 1 + max(0, _fitting(bundle, head) - 1)
    for name, each in types.items():
        if name != config["head_node_type"]:
            most = each.get("max_workers", config.get("max_workers", 0))
            room += most and most * _fitting(bundle, each.get("resources", {}))
    if learner.count > room:
        needs = " and ".join(f"{amount} {name}" for name, amount in bundle.items())
        raise InputError(
            f"learner.count: {learner.count} learners need {needs} each, and the cluster file has "
            f"room for {room:g}. Lower it, or raise max_workers for a node type that has them"
            f"{', or set learner.device=cpu' if on_gpus else ''}."
        )


def _fitting(bundle: dict[str, int], resources: dict[str, float]) -> float:
    """Ray looks up the CPUs that a file leaves out, so those are taken to be enough."""
    stated = {"CPU": math.inf} | resources
    counts = [stated.get(name, 0) / amount for name, amount in bundle.items()]
    return min(counts) if math.isinf(min(counts)) else math.floor(min(counts))
