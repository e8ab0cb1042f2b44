"""What the training loop needs of a pool of actors."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from actors.errors import InputError
from actors.policy import Arrays
from actors.seeds import stream
from learner.protocol import Actor, ActorContext, Order, Packet, Params, Setup


@dataclass(frozen=True)
class Job:
    """How to build any actor of a run."""

    make_actor: Callable[[Setup[Any], ActorContext], Actor]
    setup: Setup[Any]
    threads: int
    resumes: int

    def sharing(self, shared: Arrays) -> "Job":
        return replace(self, setup=replace(self.setup, shared=shared))

    def build(self, slot: int, life: int, on_step: Callable[[], None]) -> Actor:
        rng = stream(self.setup.seed, self.resumes, slot, life)
        setup = replace(self.setup, source=self.setup.source.starting_at(slot * self.setup.copies))
        return self.make_actor(setup, ActorContext(rng, self.threads, on_step))


def serve(actor: Actor, params: Params | None, task: Any) -> Packet:
    if params is not None:
        actor.set_params(params)
    return actor.collect(task)


class Ready(NamedTuple):
    slot: int


class Delivered(NamedTuple):
    slot: int
    packet: Packet


class Abandoned(BaseException):
    """Unwinds an actor's work when the run is to stop."""


class Failure(NamedTuple):
    """An exception as text, since the user's exception class may not survive a trip."""

    cause: str  # Ends with a one-line summary; a traceback may come before it
    is_input_error: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, InputError):
            return cls(str(error), is_input_error=True)
        return cls("".join(traceback.format_exception(error)))


class Lost(NamedTuple):
    slot: int
    failure: Failure


Event = Ready | Delivered | Lost


class Pool(Protocol):
    setup: Setup[Any]  # The job's, with `shared` pointing at this machine's one copy

    def start(self, slot: int, life: int) -> None:
        """Begin building an actor in an empty slot. `Ready` or `Lost` follows."""

    def send(self, slot: int, order: Order) -> None:
        """Queue an order with a ready actor. `Delivered` or `Lost` follows."""

    def poll(self, timeout_s: float) -> list[Event]:
        """What has happened. After `Lost` the slot is empty, and its orders are void."""

    def close(self) -> None: ...
