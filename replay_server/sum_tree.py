"""A tree of sums, in which whole batches of leaves are set and drawn at once."""

import numpy as np
from numpy.typing import NDArray

# Few, wide levels: each costs a handful of NumPy calls, and a node's children fill two cache lines.
_FAN_OUT = 16


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[NDArray[np.float64]] = []  # From the leaves up, a row for each parent
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, leaves: NDArray) -> NDArray[np.float64]:
        return self._levels[0].ravel()[leaves]

    def set(self, leaves: NDArray, values: NDArray | float) -> None:
        """Parents are summed afresh, never adjusted, so rounding errors cannot build up."""
        nodes = leaves
        for level in self._levels:
            level.ravel()[nodes] = values
            nodes = nodes // _FAN_OUT
            nodes = nodes[np.diff(nodes, prepend=-1) != 0]
            values = level[nodes].sum(axis=1)

    def find(self, targets: NDArray) -> NDArray[np.int64]:
        """The leaf at which the running sum passes each target. It is never a leaf of zero."""
        nodes, rows = np.zeros(len(targets), np.int64), np.arange(len(targets))
        for level in reversed(self._levels):
            sums = level[nodes].cumsum(axis=1)
            targets = np.minimum(targets, np.nextafter(sums[:, -1], 0))
            children = (sums > targets[:, None]).argmax(axis=1)
            targets = targets - np.where(children, sums[rows, children - 1], 0.0)
            nodes = nodes * _FAN_OUT + children
        return nodes
