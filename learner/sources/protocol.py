"""What a learner needs of the source of its batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, Self

from actors.agent import Arrays
from actors.networks.normalization import Moments
from learner.checkpoints import State
from learner.protocol import Packet


class RemoteArrays(Protocol):
    """A packet's arrays, left on its actor's node for whichever process is to use them."""

    node: str
    is_home: bool  # Whether that is the first learner's node

    def fetch(self) -> Arrays | None:
        """None if they have been lost with their node."""

    def is_ready(self) -> bool:
        """Whether `fetch` would not have to wait."""

    def mean_with(self, others: Sequence[Self]) -> Self:
        """The mean of each array over these packets, which their node works out."""


def fetched(arrays: Arrays | RemoteArrays) -> Arrays | None:
    return arrays if isinstance(arrays, Mapping) else arrays.fetch()


@dataclass
class Payload:
    """What the shared actors put in a packet."""

    arrays: Any  # Arrays, for which a pool may put in RemoteArrays
    observation_moments: Moments | None
    return_moments: Moments | None


def feed(normalizer: Any, moments: Sequence[Moments | None]) -> None:
    if measured := [each for each in moments if each]:
        normalizer.update(reduce(Moments.merge, measured))


class BatchSource(Protocol):
    """It also feeds the policy's normalisers. `version` is the number of updates so far."""

    steps: int  # The env steps trained on so far
    publish_every: int  # Updates between new parameters for the actors
    may_lag: bool  # Whether those may be an update late, so that a GPU is never waited for

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Any]]:
        """The actors to send an order now, each with its task."""

    def receive(self, actor: int, packet: Packet) -> None: ...

    def forget(self, actor: int) -> None: ...

    def take(self, version: int) -> Sequence[Any] | None:
        """If the next batch is due, a ticket for each learner's share. The first one calls it."""

    def load(self, ticket: Any) -> Any | None:
        """The share that a ticket stands for, unless it cannot be had."""

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        """Take what is meant for it out of the update's results, and add its own metrics."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None: ...
