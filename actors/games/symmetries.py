"""The mirrorings and rotations that a board might have. The probe finds out which it does."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Symmetry(NamedTuple):
    """Indexing a flat observation, and anything that has an entry per action, gives the image."""

    features: NDArray[np.int64]
    actions: NDArray[np.int64]

    def image_of(self, action: int) -> int:
        return int(np.flatnonzero(self.actions == action)[0])


def _layouts(shape: tuple[int, ...], actions: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """Shapes in which to see the observation, and the axis of the board's rows in each."""
    if len(shape) > 1:
        yield shape, len(shape) - 2
    if len(shape) > 2:
        yield shape, 0
    if len(shape) == 1 and (side := math.isqrt(actions)) > 1 and shape[0] % side**2 == 0:
        yield (shape[0] // side**2, side, side), 1


def _turned(grid: NDArray, axis: int, mirrors: bool, flips: bool, transposes: bool) -> NDArray:
    grid = np.flip(grid, (axis,) * flips + (axis + 1,) * mirrors)
    return (grid.swapaxes(axis, axis + 1) if transposes else grid).ravel()


def find_symmetries(shape: tuple[int, ...], actions: int) -> Iterator[Symmetry]:
    """For boards whose actions are their columns, or their cells and perhaps a pass."""
    for layout, axis in _layouts(shape, actions):
        rows, columns = layout[axis : axis + 2]
        features, cells = np.arange(math.prod(layout)).reshape(layout), rows * columns
        if actions == columns:
            yield Symmetry(_turned(features, axis, True, False, False), np.arange(actions)[::-1])
        elif actions in (cells, cells + 1):
            for turn in product([False, True], [False, True], {False, rows == columns}):
                if any(turn):
                    board = _turned(np.arange(cells).reshape(rows, columns), 0, *turn)
                    moves = np.append(board, np.arange(cells, actions))
                    yield Symmetry(_turned(features, axis, *turn), moves)
