"""What leaves the learner's device: parameters for the actors, and metrics.

A GPU runs behind the host. Reading its newest results would make the host wait, and the GPU would
then idle while the next batch is put together. So where they may, both come one update late.
"""

import math
from typing import Any

from torch import Tensor

from actors.policies.base import Policy
from actors.transfers import Download
from learner.protocol import Metrics, Params
from learner.training.optimizer import unsound_gradient


class Publisher:
    def __init__(self, policy: Policy, every: int = 1, may_lag: bool = False) -> None:
        """New parameters go out `every` so many updates."""
        self._policy, self._every, self._may_lag = policy, every, may_lag
        self._params: Params | None = None
        self._coming: tuple[int, Download] | None = None

    def params(self, version: int) -> Params:
        """`version` is the policy's. The same object is returned until there are newer ones."""
        self._collect(version)
        is_due = not self._params or version - self._params.version >= self._every
        if is_due and not self._coming:
            self._coming = version, Download(self._policy.published())
            self._collect(version)
        assert self._params
        return self._params

    def _collect(self, newest: int) -> None:
        if self._coming:
            version, download = self._coming
            is_recent = self._params and newest - self._params.version <= self._every + 1
            if download.is_done() or not (self._may_lag and is_recent):
                self._params, self._coming = Params(version, download.arrays()), None


class MetricsReader:
    """It waits for the update before the newest, which also keeps the host from running away."""

    def __init__(self) -> None:
        self._earlier: Download | None = None

    def read(self, metrics: dict[str, Any]) -> Metrics:
        newest = Download({name: v for name, v in metrics.items() if isinstance(v, Tensor)})
        arrived = newest if newest.is_done() else self._earlier or newest
        self._earlier = newest
        plain = {name: v for name, v in metrics.items() if not isinstance(v, Tensor)}
        metrics = {name: float(value) for name, value in (arrived.wait() | plain).items()}
        if not math.isfinite(sum(v for name, v in metrics.items() if name.endswith("grad_norm"))):
            raise unsound_gradient()
        return metrics
