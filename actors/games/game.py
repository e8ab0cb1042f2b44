"""What a turn-based game is, to its author and to the search."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

MOVE, CHANCE, OVER = 0, 1, 2  # What happens next in a position
# A batch of positions, one in each row. No position is ever changed.
type States = NDArray[Any]


class Game(Protocol):
    """One position. A new instance is the start of a game. Subclassing is optional.

    It may also set `players` (if a game can go on for ever), `max_return` and `is_zero_sum`
    (if random games do not show them) and `has_hidden_information`, and draw itself in `__str__`.
    """

    player: int  # Who moves next, from 0. The same player may move several times in a row.

    def clone(self) -> Self:
        """A copy that shares nothing which `apply` changes."""

    def apply(self, action: int) -> None:
        """Make a legal move, or let an outcome of `chances` happen. It draws no random numbers."""

    def returns(self) -> Sequence[float] | None:
        """One for each player once the game is over, and None until then."""

    def legal_mask(self) -> ArrayLike:
        """For each of the game's actions, whether `player` may take it."""

    def observation(self) -> ArrayLike:
        """The position as `player` sees it: numbers, always of one shape."""

    def chances(self) -> Mapping[int, float] | None:
        """Optional. If chance acts next, each outcome's probability. Outcomes count from 0."""
        return None

    def key(self) -> Hashable:
        """Optional. Positions with equal keys are searched once, so they must be the same."""
        return object()

    def move_name(self, action: int) -> str:
        """Optional. What a person types for a legal move."""
        return str(action)


def is_game(found: object) -> bool:
    """Whether a class or an instance is meant as one. The probe names what it lacks."""
    return hasattr(found, "apply") and any(hasattr(found, n) for n in ("legal_mask", "returns"))


def optional(game: Any, method: str, *arguments: Any) -> Any:
    """Call a method that a game need not have."""
    return getattr(type(game), method, getattr(Game, method))(game, *arguments)


class Turns(NamedTuple):
    """What is to happen in N positions."""

    players: NDArray[np.int64]
    kinds: NDArray[np.int64]  # MOVE, CHANCE or OVER
    # [N, actions or more]: 1 for a legal move, or the probability of an outcome
    weights: NDArray[np.float32]
    returns: NDArray[np.float32]  # [N, players]; zero until the game is over


class Rules(Protocol):
    """A game's methods on whole batches, which is how troupe plays and searches."""

    players: int
    actions: int

    def start(self, count: int) -> States: ...

    def after(self, states: States, actions: NDArray[np.int64]) -> States: ...

    def turns(self, states: States) -> Turns: ...

    def observe(self, states: States) -> NDArray[np.float32]:
        """[N, features]. Where a game is over, they mean nothing."""

    def keys(self, states: States) -> list[Hashable]: ...

    def distinct(self, states: States, groups: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows that repeat no earlier position of their group."""

    def game(self, state: Any) -> Game: ...


def draw(weights: NDArray, rng: np.random.Generator) -> NDArray[np.int64]:
    """For each row, a column with a chance in proportion to its weight."""
    totals = weights.cumsum(1, dtype=np.float64)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(1)
