"""Recording an update as a CUDA graph, so that its hundreds of kernels cost one launch."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from actors.errors import RunError
from learner.batches import Batch

_WARM_UP_CALLS = 3  # In these, libraries allocate and choose kernels, which a graph cannot do.
_MOST_GRAPHS = 4  # Each holds the memory of its activations.


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: Batch


class GraphedUpdate:
    """Does what `update` does, with one graph for each shape of batch.

    A graph repeats kernels and no Python. So `update` must not read a tensor's value, and all that
    changes between calls must lie in tensors. The next call overwrites the tensors it returns.
    """

    def __init__(self, update: Callable[[Batch], Batch], device: torch.device) -> None:
        self._update, self._device = update, device
        self._streams = torch.get_device_module(device)
        self._stream = self._streams.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, batch: Batch, branch: Hashable = None) -> Batch:
        """`branch` stands for whatever else decides which kernels run."""
        kind = branch, *((name, tensor.shape) for name, tensor in batch.items())
        if kind not in self._recordings:
            self._calls[kind] += 1
            if self._calls[kind] <= _WARM_UP_CALLS or len(self._recordings) == _MOST_GRAPHS:
                return self._run(batch)
            self._recordings[kind] = self._record(batch)
        graph, inputs, outputs = self._recordings[kind]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor)
        graph.replay()
        return dict(outputs)

    def _run(self, batch: Batch) -> Batch:
        """On the stream that will record, since libraries warm up for each stream."""
        usual = self._streams.current_stream(self._device)
        self._stream.wait_stream(usual)
        with self._streams.stream(self._stream):
            outputs = self._update(batch)
        usual.wait_stream(self._stream)
        return outputs

    def _record(self, batch: Batch) -> _Recording:
        graph, inputs = torch.cuda.CUDAGraph(), {name: t.clone() for name, t in batch.items()}
        try:
            # Other threads go on using the GPU meanwhile, to fetch batches and to save.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                return _Recording(graph, inputs, self._update(inputs))
        except RuntimeError as error:
            cause = error.__context__ or error  # Ending a spoilt recording fails too.
            raise RunError(
                f"The update could not be recorded as a CUDA graph ({cause}). "
                "Resume with learner.cuda_graphs=false."
            ) from error
