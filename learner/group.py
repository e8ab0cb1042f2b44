"""The learners that make an update together, each on its share of the batch.

Code that runs within an update finds them by `current_group`. A lone learner is a group of one,
whose operations change nothing and cost nothing.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise, starmap
from typing import Any, Protocol

import torch
from torch import Tensor

_METRIC_SLOTS = 32


class LostLearner(Exception):
    """Another learner of the group has failed or is silent. The text is the cause."""


class Collectives(Protocol):
    """Each works in place, is over when it returns, and raises LostLearner rather than hang."""

    def sum(self, tensor: Tensor) -> None: ...

    def broadcast(self, tensor: Tensor) -> None: ...


class Group:
    """All members must make the same calls in the same order. Rank 0 leads."""

    def __init__(
        self, rank: int = 0, size: int = 1, collectives: Collectives | None = None
    ) -> None:
        self.rank, self.size, self._collectives = rank, size, collectives
        # The leader passes it each member's plan for an update, and each member gets its own.
        self.relay: Callable[[Sequence[Any]], Any] = lambda plans: plans[0]
        self._buffers: dict[int, Tensor] = {}
        self._calls: Counter[object] = Counter()

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _current.set(self):
            yield

    def shares(self, total: int) -> list[range]:
        """Each member's part of so many things."""
        bounds = (total * rank // self.size for rank in range(self.size + 1))
        return list(starmap(range, pairwise(bounds)))

    def is_due(self, key: object, every: int) -> bool:
        """True on every so many calls with this key, for all members at once."""
        self._calls[key] += 1
        return self._calls[key] % every == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Over all members. No gradient passes through it."""
        if self._collectives:
            self._collectives.sum(tensor := tensor.detach().clone())
        return tensor

    def gather(self, number: float) -> list[float]:
        """Each member's number, by rank."""
        numbers = torch.zeros(self.size, dtype=torch.float64)
        numbers[self.rank] = number
        return self.sum(numbers).tolist()

    def all(self, condition: bool) -> bool:
        return all(self.gather(condition)) if self._collectives else condition

    def follow_leader(self, tensors: Sequence[Tensor]) -> None:
        """Give these tensors, which are of one type and device, the values of the leader's."""
        if not self._collectives:
            return
        self._collectives.broadcast(joined := torch.cat([each.flatten() for each in tensors]))
        parts = joined.split([each.numel() for each in tensors]) if self.rank else ()
        for tensor, part in zip(tensors, parts, strict=False):
            tensor.copy_(part.view(tensor.shape))

    def average(
        self, gradient: Tensor, weight: Tensor | int, metrics: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Turn each member's mean over `weight` steps into the mean over all of their steps.

        The gradient changes in place. Metrics that are single numbers are returned averaged.
        """
        assert self._collectives
        # Not in the gradient itself, which a collective that was given up might yet write to.
        if (length := len(gradient)) not in self._buffers:
            self._buffers[length] = gradient.new_zeros(length + 2 + _METRIC_SLOTS)
        buffer = self._buffers[length]
        sums, total, checksum, slots = buffer.split([length, 1, 1, _METRIC_SLOTS])
        names = sorted(name for name, value in metrics.items() if not value.ndim)[:_METRIC_SLOTS]
        own = torch.stack([*(metrics[name].float() for name in names), total[0]])[:-1]
        torch.mul(gradient, weight, out=sums)
        total.fill_(weight)
        checksum.fill_(code := zlib.crc32(" ".join(names).encode()) % 4096)
        slots.zero_()[: len(names)] = (own * total).where(total > 0, 0.0)
        self._collectives.sum(buffer)
        torch.div(sums, total.clamp_(min=1)[0], out=gradient)
        # Where members report different metrics, each keeps its own.
        means = (slots[: len(names)] / total).where(checksum == code * self.size, own)
        return metrics | dict(zip(names, means.unbind(), strict=True))


_current = ContextVar("group", default=Group())  # noqa: B039
current_group = _current.get
