"""A packet's arrays as an object in Ray's store, which only the process that uses them fetches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.agent import Arrays

_FETCH_TIMEOUT_S = 10.0  # Ray takes longer than this to notice that a node is gone.


def _mean(*messages: Any) -> dict[str, Any]:
    total = {name: array.copy() for name, array in messages[0].open().items()}
    for message in messages[1:]:
        for name, array in message.open().items():
            total[name] += array
    for array in total.values():
        array /= len(messages)
    return total


_mean_on_a_node = ray.remote(num_cpus=0, max_retries=0, enable_task_events=False)(_mean)


@dataclass(frozen=True)
class RayArrays:
    reference: ray.ObjectRef
    node: str
    is_home: bool

    def fetch(self) -> Arrays | None:
        try:
            found = ray.get(self.reference, timeout=_FETCH_TIMEOUT_S)
        except ray.exceptions.RayError:
            return None
        return found if isinstance(found, dict) else found.open()

    def is_ready(self) -> bool:
        return bool(ray.wait([self.reference], timeout=0)[0])

    def mean_with(self, others: Sequence[Self]) -> Self:
        # Softly, or the task would wait for ever for a node that is gone.
        there = NodeAffinitySchedulingStrategy(self.node, soft=True)
        references = [each.reference for each in (self, *others)]
        task = _mean_on_a_node.options(scheduling_strategy=there)
        return replace(self, reference=task.remote(*references))
