"""What an algorithm is: a settings class, an actor and a learner.

Neither knows of Ray, files or metrics servers. The learner hands out orders, an actor
answers each with a packet, and the learner updates from the packets.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from actors.agent import Arrays
from actors.datasets.episodes import Dataset
from actors.envs.probe import EnvFacts
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.games.facts import GameFacts
from actors.policies.base import Policy, PolicySpec
from actors.policies.registry import make_policy
from actors.rollouts.unrolls import Episode
from actors.settings import Auto, Count, Precision, Settings, Share, Whole
from learner.checkpoints import State

if TYPE_CHECKING:
    from replay_server.client import ReplayClient

Metrics = dict[str, float]
MIN_ENVS_PER_ACTOR = 4
POLICY_PREFIX = "policy/"  # Of the metrics of one policy among several, before its name


class Abandoned(BaseException):
    """Unwinds work that is under way when the run is to stop."""


class Plan(NamedTuple):
    """What an algorithm needs of the machines, from which `auto` settings follow."""

    copies: int  # Envs that fill one update; 0 if it has no actors
    shared_out: bool  # Whether the actors divide those between them, or each has as many
    # Its work, beside the actors'
    learner: Literal["light", "takes_turns", "overlaps", "dominates"]
    most_per_actor: int = 65_536
    may_rest_envs: bool = False  # Whether an order may be for fewer envs than an actor has
    unroll: int | None = None  # The steps of each env in a packet, unless they play whole episodes
    max_lag: int | None = None  # The updates by which actors may run ahead, if that is bounded
    step_cost: float = 1.0  # About how many steps of evaluation take as long as one of training

    def useful_actors(self, envs: int) -> int | None:
        """With so many envs each, more would idle, since they may run only so far ahead."""
        if not self.shared_out or (self.learner != "takes_turns" and self.max_lag is None):
            return None
        each = min(envs, MIN_ENVS_PER_ACTOR) if self.may_rest_envs else envs
        return math.ceil(self.copies / each) * ((self.max_lag or 0) + 1)


class ReplayNeeds(NamedTuple):
    alpha: float
    default_min_size: int
    steps_per_item: int = 1
    min_size_per_axis: int = 0  # Of a Box action, for up to ten axes
    default_capacity: int | None = None


class LeagueSettings(Settings):
    opponents: Literal["latest", "history", "prioritized"] = "latest"
    exploiters: Annotated[Whole, Field(le=8)] = 0
    past_share: Annotated[Share, Field(gt=0)] | Auto = "auto"
    size: Annotated[Count, Field(ge=2, le=10_000)] = 32
    snapshot_every_steps: Count | Auto = "auto"


class AlgorithmSettings(Settings):
    name: str

    head: ClassVar[
        str
    ]  # A name in the registry of policies, or a subclass of Policy as module:Name
    uses_gradients: ClassVar[bool] = True
    serves_lstm: ClassVar[bool] = False
    needs_lstm: ClassVar[bool] = False
    serves_box_actions: ClassVar[bool] = True
    serves_discrete_actions: ClassVar[bool] = True
    serves_games: ClassVar[bool] = False  # With one policy that plays every side
    serves_agents: ClassVar[bool] = False  # Several, in a game or a PettingZoo env
    plays_whole_games: ClassVar[bool] = False
    acts_on_gpus: ClassVar[bool] = False  # Whether its actors heed `ActorContext.device`
    averages_on_nodes: ClassVar[bool] = False  # Whether its source takes gradients as RemoteArrays
    takes_dataset: ClassVar[Literal["never", "may", "must", "lossless"]] = "never"
    learner_remedy: ClassVar[str] = "Raise actors.envs"  # For when the learner is the bottleneck
    fixed_on_resume: ClassVar[tuple[str, ...]] = ()  # Keys on which stored state depends
    # Defaults that replace those of the fields, by kind of env.
    ray_defaults: ClassVar[
        dict[str, Any]
    ] = {}  # For one agent, where actors work beside the learner
    image_defaults: ClassVar[dict[str, Any]] = {}
    atari_defaults: ClassVar[dict[str, Any]] = {}
    box_defaults: ClassVar[dict[str, Any]] = {}
    team_defaults: ClassVar[dict[str, Any]] = {}  # For several agents
    brief_team_defaults: ClassVar[dict[str, Any]] = {}  # And short episodes, without self-play
    game_defaults: ClassVar[dict[str, Any]] = {}
    # For self-play with discrete actions, where information may be hidden or moves simultaneous
    secret_game_defaults: ClassVar[dict[str, Any]] = {}
    network_defaults: ClassVar[dict[str, Any]] = {"hidden": [64, 64]}

    @classmethod
    def defaults_for(cls, game: GameFacts) -> dict[str, Any]:
        return cls.game_defaults

    def plan(self, spec: PolicySpec) -> Plan:
        """Raises InputError if the algorithm cannot serve this env or network."""
        raise NotImplementedError

    def check_env(self, facts: EnvFacts) -> None:
        """Raise InputError if the env lacks something that its spaces do not show."""

    def references(self) -> list[str]:
        """The user's code that these settings name, as module:Name."""
        return []

    def input_folders(self) -> list[str]:
        """Those that these settings name, which `submit` brings along."""
        return []

    def require_split(self, learners: int) -> None:
        """Raise InputError unless so many learners can share a batch."""
        raise InputError(
            f"learner.count: {self.name} has no use for several learners, since its learner does "
            "not train on batches. Remove it, or raise actors.count."
        )

    def unused_keys(self) -> dict[str, str]:
        """The keys that have no effect, given the others; and what each would need."""
        return {}

    def keys_for_a_dataset(self) -> list[str]:
        """The keys that have been set, and need `data.path`."""
        return []

    def scored_envs(self, total: int) -> int:
        """How many of the run's envs play for the score."""
        return total

    def policy_options(self) -> dict[str, Any]:
        """Fields of the `PolicySpec` that these settings decide."""
        return {}

    def initial_weights(self, spec: PolicySpec) -> State:
        """The part of the policy's state that a new run does not begin afresh."""
        return {}

    def replay_needs(self, is_atari: bool) -> ReplayNeeds | None:
        """None if it uses no replay."""
        return None

    def shared(self, seed: int) -> Arrays:
        """Large constant arrays, which a pool holds once per machine for actors and learner."""
        return {}


class ReplayAccess(NamedTuple):
    connect: Callable[..., ReplayClient]  # Takes a `seed`
    shards: Sequence[Any]  # Where they are. The learner's copy changes when one moves.
    min_size: int
    is_serial: bool  # Whether actors, learner and replay share one thread


@dataclass(frozen=True)
class Setup[SettingsT: AlgorithmSettings]:
    """What actors and learner are built from."""

    settings: SettingsT
    source: EnvSource
    spec: PolicySpec
    seed: int
    copies: int  # Envs in each actor
    shared: Arrays = field(default_factory=dict)
    replay: ReplayAccess | None = None
    dataset: Dataset | None = None
    league: LeagueSettings | None = None  # If several agents learn by self-play
    log_league: Callable[[dict[str, Any]], object] = len  # Takes a line for league.jsonl
    precision: Precision = "auto"
    cuda_graphs: bool = True
    should_stop: Callable[[], bool] = bool  # For the learner to ask within a long update

    def new_policy(self, seed: int | None = None, device: str = "cpu") -> Policy:
        return make_policy(self.spec, seed, device, self.precision)


@dataclass(frozen=True)
class ActorContext:
    rng: np.random.Generator  # Differs between actors, and between the lives of one
    threads: int
    on_step: Callable[[], None]  # To be called after every env step, as a sign of life
    device: str = "cpu"
    streams: Any = None  # Among several agents, what gives an actor its unrolls in place of envs


@dataclass(frozen=True, eq=False)
class Params:
    version: int  # The updates applied so far
    arrays: Arrays


@dataclass(frozen=True)
class Order:
    params: Params | None = None  # A pool sends the same object to an actor only once
    task: Any = None
    others: tuple[Params, ...] = ()  # For its `set_others`. Each object reaches a node only once.


@dataclass
class Packet:
    version: int  # Of the parameters that made it
    steps: int  # Real transitions
    episodes: list[Episode]  # Those that count towards the run's score
    payload: Any
    seconds: dict[str, float] = field(default_factory=dict)  # The actor's, as the pool notes them


class Actor(Protocol):
    def set_params(self, params: Params) -> None: ...

    def collect(self, task: Any) -> Packet: ...

    def close(self) -> None: ...


class Learner(Protocol):
    version: int

    @property
    def policy(self) -> Policy: ...

    @property
    def trained_steps(self) -> int: ...

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        """The work to hand out now, to some of these live actors. Each answers in order."""

    def receive(self, actor: int, packet: Packet) -> bool:
        """Take an answer. False if it repeats another, so that its episodes must not count."""

    def forget(self, actor: int) -> None:
        """The actor is lost with its orders. A fresh one may take its number."""

    def update(self) -> Metrics | None:
        """Make one update, if the packets for it are there."""

    def state_dict(self) -> State:
        """All that a resumed run needs, beside the policy."""

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Algorithm:
    settings: type[AlgorithmSettings]
    actor: Callable[[Setup[Any], ActorContext], Actor]
    learner: Callable[[Setup[Any], str], Learner]  # Takes the torch device
