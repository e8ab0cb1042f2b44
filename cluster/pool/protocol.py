"""What the training loop needs of a pool of actors."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

import torch

from actors.agent import Arrays
from actors.errors import InputError
from actors.seeds import seed_globals, stream
from actors.timing import Stopwatch, actor_watch
from learner.protocol import Actor, ActorContext, Order, Packet, Params, Setup


@dataclass(frozen=True)
class Job:
    """How to build any actor of a run."""

    make_actor: Callable[[Setup[Any], ActorContext], Actor]
    setup: Setup[Any]
    threads: int
    resumes: int
    device: str = "cpu"
    # Unless they go with their packets, a pool may leave a Payload's arrays as RemoteArrays.
    arrays_go: Literal["with_packets", "to_learners", "to_a_mean"] = "with_packets"

    def sharing(self, shared: Arrays) -> Job:
        return replace(self, setup=replace(self.setup, shared=shared))

    def build(self, slot: int, life: int, on_step: Callable[[], None]) -> Actor:
        rng = stream(self.setup.seed, self.resumes, slot, life)
        setup = replace(self.setup, source=self.setup.source.starting_at(slot * self.setup.copies))
        seed_globals(setup.seed, self.resumes, slot, life)
        device = self.device if self.device == "cpu" else f"cuda:{slot % torch.cuda.device_count()}"
        actor = self.make_actor(setup, ActorContext(rng, self.threads, on_step, device))
        actor_watch.lap("starting")
        actor_watch.take()
        return actor


def serve(actor: Any, params: Params | None, task: Any, *others: Params) -> Packet:
    actor_watch.lap("waiting")
    if params is not None:
        actor.set_params(params)
    if others:
        actor.set_others(others)
    packet = actor.collect(task)
    actor_watch.lap("learning")
    packet.seconds = actor_watch.take()
    return packet


class Ready(NamedTuple):
    slot: int
    node: str = ""


class Delivered(NamedTuple):
    slot: int
    packet: Packet


class Stalled(NamedTuple):
    """Silent, though not for long enough to be lost. Its orders are void; `Ready` may follow."""

    slot: int
    silent_s: float


class Failure(NamedTuple):
    """An exception as text, since the user's exception class may not survive a trip."""

    cause: str  # Ends with a one-line summary; a traceback may come before it
    is_input_error: bool = False
    node: str = ""
    lost_node: bool = False  # Then the actor is not to blame

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, InputError):
            return cls(str(error), is_input_error=True)
        return cls("".join(traceback.format_exception(error)))


class Lost(NamedTuple):
    slot: int
    failure: Failure


Event = Ready | Delivered | Stalled | Lost


class Pool(Protocol):
    setup: Setup[Any]  # The job's, with `shared` pointing at this machine's one copy
    home: str  # The learner's node
    is_concurrent: bool  # Whether its actors work while the learner does

    def start(self, slot: int, life: int, node: str = "") -> None:
        """Build an actor in an empty slot, once it has a place. `Ready` or `Lost` follows.

        Given a node, it goes there and reserves no CPU.
        """

    def cancel(self, slot: int) -> None:
        """Drop a ready actor's orders. One that is under way is `Abandoned` at its next step."""

    def retire(self, slot: int) -> None:
        """Empty the slot. No event follows."""

    def send(self, slot: int, order: Order) -> None:
        """Queue an order with a ready actor. `Delivered` or `Lost` follows."""

    def set_env_attributes(self, values: dict[str, Any]) -> None:
        """For every env of every actor, from its next order on, and for later actors too."""

    def poll(self, timeout_s: float, watch: Stopwatch) -> list[Event]:
        """What has happened. After `Lost` the slot is empty, and its orders are void.

        It laps the time in which the learner was `waiting` for actors.
        """

    def steps_in_progress(self) -> int:
        """The env steps taken for packets that are still to come. Any thread may ask."""

    def unplaced(self) -> list[int]:
        """The slots whose actors have yet to find a node."""

    def close(self) -> None: ...


class Nodes(Protocol):
    """The machines of a cluster, which come and go."""

    def room(self) -> int:
        """For how many actors the present nodes have room, though at least one."""

    def count(self, wanted: int, unplaced: int) -> int:
        """The most that `actors.count: auto` may come to now."""

    def report(self, wanted: int, unplaced: int) -> None:
        """Now and then, say what the actors without a place are waiting for."""

    def alive(self) -> int: ...

    def name(self, node: str) -> str: ...

    def avoid(self, node: str) -> None: ...
