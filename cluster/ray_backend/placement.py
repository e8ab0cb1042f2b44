"""What a Ray cluster has room for, and saying what it lacks."""

import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from cluster.config.schema import LearnerSettings
from cluster.ray_backend.private_api import available_resources_per_node

NODE_LABEL = "ray.io/node-id"
_FIRST_REPORT_S, _LATER_REPORT_S = 8.0, 60.0
Bundle = dict[str, float]
log = logging.getLogger("troupe")


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def live_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def _fitting(bundle: Bundle, room: Bundle) -> int:
    return math.floor(min(room.get(name, 0) / each for name, each in bundle.items()) + 1e-6)


def _amounts(bundle: Bundle) -> str:
    return ", ".join(
        f"{amount / 1e9:.3g} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in bundle.items()
    )


def reserve_for_learner(learner: LearnerSettings, stack: ExitStack) -> Bundle:
    """Keep actors off the learner's cores and GPU, but leave a lone node one core for them."""
    nodes = live_nodes()
    own = nodes[this_node()]["Resources"]
    cpus = min(int(learner.threads), own.get("CPU", 0) - (len(nodes) == 1))
    gpus = min(1, own.get("GPU", 0)) if learner.device != "cpu" else 0
    bundle = {name: amount for name, amount in {"CPU": cpus, "GPU": gpus}.items() if amount > 0}
    if bundle:
        group = placement_group([bundle], bundle_label_selector=[{NODE_LABEL: this_node()}])
        stack.callback(remove_placement_group, group)
        group.wait(timeout_seconds=2)  # Another run may hold them, and then we do without.
    return bundle


def capacity(bundle: Bundle, reserved: Bundle | None = None, avoided: Collection[str] = ()) -> int:
    """How many of these the nodes could hold. What is `reserved` is taken from this node."""
    rooms = {key: node["Resources"] for key, node in live_nodes().items() if key not in avoided}
    if own := rooms.get(this_node()):
        rooms[this_node()] = {k: v - (reserved or {}).get(k, 0) for k, v in own.items()}
    return sum(_fitting(bundle, room) for room in rooms.values())


def vacancies(bundle: Bundle, avoided: Collection[str]) -> int:
    """How many more would fit, as of the nodes' last reports."""
    rooms = available_resources_per_node()
    return sum(_fitting(bundle, room) for key, room in rooms.items() if key not in avoided)


def shortage(bundle: Bundle) -> str:
    """Why one more of these finds no place."""
    rooms = [node["Resources"] for node in live_nodes().values()]
    lacking = {k: v for k, v in bundle.items() if all(room.get(k, 0) < v for room in rooms)}
    if lacking or not any(_fitting(bundle, room) for room in rooms):
        cause = f"no node has {_amounts(lacking) or 'all of that'}"
    else:
        free = ray.available_resources()
        cause = f"the cluster has {_amounts({name: free.get(name, 0) for name in bundle})} free"
    return (
        f"Each needs {_amounts(bundle)}, and {cause}. An autoscaler has been asked for more; "
        "`ray status` shows its progress. Otherwise add a node, or ask for less."
    )


class Wait:
    """A wait for a place, whose cause is logged soon after it begins, and then now and again."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._due_at = bundle, time.monotonic() + _FIRST_REPORT_S

    def report(self, who_is: str) -> None:
        if time.monotonic() >= self._due_at:
            log.warning("%s waiting for a place. %s", who_is, shortage(self._bundle))
            self._due_at = time.monotonic() + _LATER_REPORT_S


def await_place(
    handle: Any, bundle: Bundle, what: str, should_stop: Callable[[], bool] = bool
) -> bool:
    """Wait until a Ray actor has a node, and say why not meanwhile. False if told to stop."""
    call, wait = handle.__ray_ready__.remote(), Wait(bundle)
    while not ray.wait([call], timeout=1)[0]:
        if should_stop():
            return False
        wait.report(f"{what} is")
    return True
