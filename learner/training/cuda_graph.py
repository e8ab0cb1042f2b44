"""Recording work as a CUDA graph, so that its hundreds of kernels cost one launch."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from learner.batches import Batch

_WARM_UP_CALLS = 3  # In these, libraries allocate and choose kernels, which a graph cannot do.
_MOST_GRAPHS = 4  # Each holds the memory of its activations.
_TOLERANCE = 0.05  # Kernels may add in any order, and in bfloat16 that shows.
log = logging.getLogger("troupe")


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: Batch


class Graphed:
    """Does what `work` does. Once switched on, it does so with one graph for each shape of batch.

    A graph repeats kernels and no Python. So `work` must not read a tensor's value, and all that
    changes between calls must lie in tensors. The next call overwrites the tensors it returns.
    If recording fails, or the first replay differs from a plain call, it switches itself off.
    """

    def __init__(self, work: Callable[[Batch], Batch], written: Sequence[Tensor]) -> None:
        """`written` are the tensors that `work` changes."""
        self._work, self._written, self._device = work, written, written[0].device
        self._calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, _Recording] = {}
        self.is_on = False

    def switch(self, is_on: bool) -> None:
        self.is_on, self.recordings = is_on, {}
        if is_on:
            self._streams = torch.get_device_module(self._device)
            self._stream = self._streams.Stream(self._device)

    def __call__(self, batch: Batch, branch: Hashable = None) -> Batch:
        """`branch` stands for whatever else decides which kernels run."""
        if not self.is_on:
            return self._work(batch)
        kind = branch, *((name, tensor.shape) for name, tensor in batch.items())
        if kind not in self.recordings:
            self._calls[kind] += 1
            if self._calls[kind] <= _WARM_UP_CALLS or len(self.recordings) == _MOST_GRAPHS:
                return self._on_own_stream(self._work, batch)
            return self._on_own_stream(lambda batch: self._record(batch, kind), batch)
        graph, inputs, outputs = self.recordings[kind]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor)
        graph.replay()
        return dict(outputs)

    def _on_own_stream(self, work: Callable[[Batch], Batch], batch: Batch) -> Batch:
        """On the stream that records, since libraries warm up for each stream."""
        usual = self._streams.current_stream(self._device)
        self._stream.wait_stream(usual)
        with self._streams.stream(self._stream):
            outputs = work(batch)
        usual.wait_stream(self._stream)
        return outputs

    def _record(self, batch: Batch, kind: Hashable) -> Batch:
        """It makes a plain call, and keeps a graph if that does the same."""
        before = [tensor.clone() for tensor in self._written]
        graph, inputs = torch.cuda.CUDAGraph(), {name: t.clone() for name, t in batch.items()}
        try:
            # Other threads go on using the GPU meanwhile, to fetch batches and to save.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                outputs = self._work(inputs)
        except RuntimeError as error:
            cause = error.__context__ or error  # Ending a spoilt recording fails too.
            self._give_up(str(cause).strip().partition("\n")[0])
            self._restore(before)
            return self._work(batch)
        self._restore(before)
        with torch.random.fork_rng([self._device] * (self._device.type == "cuda")):
            graph.replay()
        replayed = [tensor.clone() for tensor in self._written]
        self._restore(before)
        plain = self._work(batch)
        for start, actual, expected in zip(before, replayed, self._written, strict=True):
            if (actual - expected).norm() > _TOLERANCE * (expected - start).norm():
                self._give_up("its first replay gave another result than its code")
                return plain
        self.recordings[kind] = _Recording(graph, inputs, outputs)
        return plain

    @torch.no_grad()
    def _restore(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._written, values, strict=True):
            tensor.copy_(value)

    def _give_up(self, cause: str) -> None:
        log.warning("The update goes on without a CUDA graph, and so more slowly: %s", cause)
        self.is_on = False
