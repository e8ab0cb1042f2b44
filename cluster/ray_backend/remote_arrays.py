"""A packet's arrays as an object in Ray's store, which only the process that uses them fetches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import ray

from actors.agent import Arrays
from cluster.ray_backend.placement import NODE_LABEL

_FETCH_TIMEOUT_S = 10.0  # Ray takes longer than this to notice that a node is gone.


class Averager:
    def mean(self, *messages: Any) -> Arrays:
        total = {name: array.copy() for name, array in messages[0].open().items()}
        for message in messages[1:]:
            for name, array in message.open().items():
                total[name] += array
        for array in total.values():
            array /= len(messages)
        return total


def start_averager(node: str) -> Any:
    """It ends when the last handle of it is dropped."""
    options: dict[str, Any] = {"num_cpus": 0, "max_restarts": -1, "enable_task_events": False}
    return ray.remote(label_selector={NODE_LABEL: node}, **options)(Averager).remote()


@dataclass(frozen=True)
class RayArrays:
    reference: ray.ObjectRef
    node: str
    is_home: bool
    averager: Any = None  # That node's

    def fetch(self) -> Arrays | None:
        try:
            found = ray.get(self.reference, timeout=_FETCH_TIMEOUT_S)
        except ray.exceptions.RayError:
            return None
        return found if isinstance(found, dict) else found.open()

    def is_ready(self) -> bool:
        return bool(ray.wait([self.reference], timeout=0)[0])

    def mean_with(self, others: Sequence[Self]) -> Self:
        references = [each.reference for each in (self, *others)]
        return replace(self, reference=self.averager.mean.remote(*references))
