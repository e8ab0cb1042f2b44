"""Process-wide settings that every role needs in order to compute at full speed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from actors.errors import InputError
from replay_server.limits import free_memory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SURELY_FITS = 1 << 27


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse what could only end in swapping or the out-of-memory killer."""
    if size > _SURELY_FITS and size > (free := free_memory()):
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


@contextmanager
def torch_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def compute_threads(threads: int) -> Iterator[None]:
    """Run torch on this many threads, without denormals, which slow convolutions fivefold."""
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each freed activation back to the kernel, and every forward
        # pass then pays for the page faults again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
    torch.set_flush_denormal(True)
    try:
        with torch_threads(threads):
            yield
    finally:
        torch.set_flush_denormal(False)
