"""What a learner needs of the source of its batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

from actors.agent import Arrays
from actors.networks.normalization import Moments
from learner.checkpoints import State
from learner.protocol import Packet


@dataclass
class Payload:
    """What the shared actors put in a packet."""

    arrays: Arrays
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

    def take(self, version: int) -> Any | None:
        """The next batch, if it is there."""

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        """Take what is meant for it out of the update's results, and add its own metrics."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None: ...
