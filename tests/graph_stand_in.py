"""A stand-in for CUDA graphs that works on a CPU, and keeps their rules.

It records torch's operations with the very tensors and numbers that they were given. A replay
repeats those and no Python, so whatever an update bakes in goes as stale as it would on a GPU.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# These read a tensor's values on the host, or make a tensor from the host's.
UNRECORDABLE = (
    *(aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default),
    aten.lift_fresh.default,
)
INDEXING = aten.index.Tensor, aten.index_put.default, aten.index_put_.default


class Graph:
    def __init__(self):
        self.operations, self.replays = [], 0

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, recorded in self.operations:
            results = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(results), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class _Recorder(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph = graph

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        indices = args[1] if operation in INDEXING else ()
        has_mask = any(each is not None and each.dtype == torch.bool for each in indices)
        if operation in UNRECORDABLE or has_mask:
            raise RuntimeError(f"{operation} while recording")
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.graph.operations.append((operation, args, kwargs or {}, result))
        return result


@contextmanager
def recording(graph, **options):
    refusal = RuntimeError("a read by the host while recording")
    with (
        patch.object(torch.Tensor, "numpy", side_effect=refusal),
        patch.object(torch.Tensor, "tolist", side_effect=refusal),
        _Recorder(graph),
    ):
        yield
