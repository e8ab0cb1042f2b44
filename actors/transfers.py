"""Copies between host and GPU for which the host does not wait. On a CPU they are plain."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def join(parts: Sequence[NDArray], axis: int, device: torch.device) -> Tensor:
    """Concatenate on the host: for a GPU, straight into the pinned memory that it reads from."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    dtype = torch.from_numpy(np.empty(0, parts[0].dtype)).dtype
    joined = torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.concatenate(parts, axis, out=joined.numpy())
    return joined


@cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    # Streams are handed out from pools. This priority's is not the one that graphs record on.
    return torch.cuda.Stream(device, priority=-1)


def _pinned(tensor: Tensor) -> Tensor:
    """Torch recycles this memory, and knows when a copy from it has ended."""
    if tensor.is_pinned():
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)


def upload(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The copies run beside the work that the GPU has already, and later work waits for them."""
    if device.type != "cuda":
        return {name: tensor.to(device) for name, tensor in tensors.items()}
    copying, computing = _upload_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        sent = {name: _pinned(t).to(device, non_blocking=True) for name, t in tensors.items()}
    computing.wait_stream(copying)
    for tensor in sent.values():
        tensor.record_stream(computing)
    return sent


class Download:
    """Copies of tensors, as they will be once the work queued so far is done."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._copies = {
            name: tensor.detach().to("cpu", copy=True, non_blocking=True)
            for name, tensor in tensors.items()
        }
        gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def is_done(self) -> bool:
        return all(event.query() for event in self._events)

    def wait(self) -> dict[str, Tensor]:
        for event in self._events:
            event.synchronize()
        return self._copies

    def arrays(self) -> dict[str, NDArray]:
        return {name: tensor.numpy() for name, tensor in self.wait().items()}
