"""A second thread for a small network's update, whose operations are too short to share out."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch


class SideThread:
    """Until it is closed, it takes half of this thread's torch threads, if there are several."""

    def __init__(self, is_wanted: bool) -> None:
        self._threads, self._executor = torch.get_num_threads(), None
        if is_wanted and self._threads > 1:
            torch.set_num_threads(self._threads // 2)
            self._executor = ThreadPoolExecutor(1, "troupe-side", torch.set_flush_denormal, (True,))

    def both[T](self, here: Callable[[], T], there: Callable[[], T]) -> tuple[T, T]:
        """Neither may write what the other reads."""
        if not self._executor:
            return here(), there()
        coming = self._executor.submit(there)
        try:
            return here(), coming.result()
        finally:
            coming.exception()  # It must be over before a failed run is saved.

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown()
            torch.set_num_threads(self._threads)
