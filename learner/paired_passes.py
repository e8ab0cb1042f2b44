"""Two forward passes at once. On a small batch, that gains more from the cores than each alone."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor


def _prepare(threads: int) -> None:
    torch.get_num_threads()  # Or this thread's first operation would undo the next line.
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


class PairedPasses:
    """Each gets half of the caller's threads."""

    def __init__(self, enabled: bool) -> None:
        each = max(1, torch.get_num_threads() // 2)
        self._threads = ThreadPoolExecutor(2, "troupe-pass", _prepare, (each,)) if enabled else None

    def run(self, *passes: Callable[[], Tensor]) -> list[Tensor]:
        mapped = self._threads.map if self._threads else map
        return list(mapped(lambda work: work(), passes))

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
