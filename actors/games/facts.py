"""Playing a game at random, to learn what a run must know of it and to find its faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.games.game import Game, optional
from actors.games.objects import no_legal_move
from actors.games.symmetries import Symmetry, find_symmetries

MAX_ACTIONS, MAX_PLAYERS = 1 << 17, 64
_GAMES, _FEWEST_GAMES, _ENOUGH_MOVES, _LONGEST = 40, 3, 600, 2000
_METHODS = "clone", "apply", "returns", "legal_mask", "observation"
_SMALL = 8.0


@dataclass(frozen=True)
class GameFacts:
    players: int
    actions: int
    shape: tuple[int, ...]
    is_zero_sum: bool
    max_return: float  # In size; at least 1
    has_one_view: bool  # Whether the observation is the same whoever moves
    has_chance: bool
    observes_chance: bool  # Whether observation() works while chance is to act
    secrecy: str | None  # What a player cannot see, in words
    has_small_features: bool  # Whether they need no normalising
    mean_length: float  # Of random games, in players' moves
    longest: int | None  # Of those that ended
    symmetries: list[Symmetry] = field(compare=False)

    @property
    def features(self) -> int:
        return math.prod(self.shape)

    @property
    def max_length(self) -> int:
        """Where a game is cut off, unless `env.kwargs.max_episode_steps` says."""
        return 500 if self.longest is None else max(200, 10 * self.longest)


class _View(NamedTuple):
    """All that can be seen of a position."""

    player: int
    returns: list[float] | None
    chances: dict[int, float] | None
    observation: Any  # These two are arrays where a player moves, and otherwise None.
    mask: Any

    def equals(self, other: _View) -> bool:
        return self[:3] == other[:3] and all(map(np.array_equal, self[3:], other[3:], strict=True))


class _Prober:
    def __init__(self, name: str, new_game: Callable[[], Game]) -> None:
        self._name, self._new_game, self._rng = name, new_game, Random(0)
        self.views: list[_View] = []
        self._first: dict[str, Any] = {}
        self.observes_chance = True
        self.is_hidden = bool(getattr(new_game(), "has_hidden_information", False))

    def play(self) -> tuple[list[int], list[_View]]:
        """The actions of one game, and the view before each and at its end."""
        game, actions = self._new_game(), list[int]()
        views = [view := self.view(game)]
        while view.returns is None and len(actions) < _LONGEST:
            options = view.chances or dict.fromkeys(np.flatnonzero(view.mask).tolist(), 1.0)
            actions += self._rng.choices(list(options), list(options.values()))
            (copy := game.clone()).apply(actions[-1])
            after = self.view(copy)
            if not self.view(game).equals(view):
                raise self._fault(
                    "a move on a clone() changed the original, so the two share state. Copy every "
                    "list and array in clone(), or use copy.deepcopy(self)"
                )
            game.apply(actions[-1])
            views.append(view := self.view(game))
            if not (self.is_hidden or view.equals(after)):
                raise self._fault(
                    "one move gave different positions on a game and on its clone(). Let clone() "
                    "copy all of the state and share none, and offer what is random in chances()"
                )
        self.views += views
        return actions, views

    def view(self, game: Game) -> _View:
        if (returns := game.returns()) is not None:
            numbers = self._numbers("returns()", returns)
            if numbers.ndim != 1:
                raise self._fault("returns() should give a list, with a number for each player")
            return _View(0, numbers.tolist(), None, None, None)
        if not isinstance(player := getattr(game, "player", None), int | np.integer) or player < 0:
            raise self._fault(
                f"its player is {player!r}. Make that a number from 0, for who is next"
            )
        if chances := optional(game, "chances"):
            is_dict = isinstance(chances, dict)
            if not (is_dict and abs(sum(chances.values()) - 1) < 1e-4 and min(chances) >= 0):
                raise self._fault(
                    f"chances() gave {chances!s:.200}. It should give a dict from outcomes, which "
                    "count from 0, to probabilities that add up to 1"
                )
            try:
                self._numbers("observation()", game.observation(), sets_shape=False)
            except Exception:  # Only some algorithms ask for it.
                self.observes_chance = False
            return _View(int(player), None, dict(chances), None, None)
        mask = self._numbers("legal_mask()", game.legal_mask())
        if mask.ndim != 1 or len(mask) > MAX_ACTIONS or (mask * (1 - mask)).any():
            raise self._fault(
                "legal_mask() should give true or false for each action, of which there may be "
                f"{MAX_ACTIONS:,}"
            )
        if not mask.any():
            raise no_legal_move(self._name, game)
        return _View(
            int(player), None, None, self._numbers("observation()", game.observation()), mask
        )

    def _numbers(self, method: str, given: Any, sets_shape: bool = True) -> NDArray:
        try:
            numbers = np.array(given, np.float32)
        except (TypeError, ValueError) as error:
            raise self._fault(f"{method} should give an array of numbers ({error})") from None
        if not np.isfinite(numbers).all():
            raise self._fault(f"{method} gave {given!s:.200}, which is not all finite numbers")
        known = self._first.setdefault if sets_shape else self._first.get
        if (shape := known(method, numbers.shape)) != numbers.shape:
            raise self._fault(f"{method} gave the shapes {shape} and {numbers.shape}. Keep to one")
        return numbers

    def _fault(self, text: str) -> InputError:
        return InputError(f"{self._name}: {text}.")


def probe_game(name: str, new_game: Callable[[], Game]) -> GameFacts:
    """The same game always gives the same facts."""
    first: Any = new_game()
    if lacking := [method for method in _METHODS if not callable(getattr(first, method, None))]:
        raise InputError(f"{name} lacks {lacking[0]}(). A game needs: {', '.join(_METHODS)}.")
    prober, games = _Prober(name, new_game), list[tuple[list[int], list[_View]]]()
    while len(games) < (_GAMES if len(prober.views) < _ENOUGH_MOVES else _FEWEST_GAMES):
        games.append(prober.play())
    choices = [view for view in prober.views if view.mask is not None]
    if not choices:
        raise InputError(f"{name}: no player ever has a move. Let returns() be None until the end.")
    returns = np.array([view.returns for view in prober.views if view.returns is not None])
    movers = 1 + max(view.player for view in choices)
    players = returns.shape[1] if len(returns) else max(2, movers)
    stated = getattr(first, "players", players)
    players = stated if isinstance(stated, int) and not len(returns) else players
    if not movers <= players <= MAX_PLAYERS:
        raise InputError(
            f"{name}: player {movers - 1} moves, and returns() has {players} numbers. Players "
            f"count from 0, each has a return, and there may be {MAX_PLAYERS}."
        )
    lengths = [sum(view.mask is not None for view in views) for _, views in games]
    ended = [n for n, (_, views) in zip(lengths, games, strict=True) if views[-1].returns]
    is_zero_sum = players > 1 and returns.any() and np.allclose(returns.sum(-1), 0, atol=1e-5)
    secrecy = "hidden information" if prober.is_hidden else None
    seen = np.array([view.observation for view in choices])
    shape, actions = seen.shape[1:] or (1,), np.size(choices[0].mask)

    def replays(symmetry: Symmetry) -> bool:
        for played, views in games:
            game = new_game()
            for action, view in zip([*played, None], views, strict=True):
                if view.observation is not None and view.mask is not None:
                    image = view.observation.ravel()[symmetry.features].reshape(shape)
                    view = view._replace(observation=image, mask=view.mask[symmetry.actions])
                if not prober.view(game).equals(view):
                    return False
                if action is not None:
                    game.apply(action if view.chances else symmetry.image_of(action))
        return True

    return GameFacts(
        players=players,
        actions=actions,
        shape=shape,
        is_zero_sum=bool(getattr(first, "is_zero_sum", is_zero_sum)),
        max_return=float(getattr(first, "max_return", 0) or np.abs(returns).max(initial=1)),
        has_one_view=bool(getattr(first, "has_one_view", False)),
        has_chance=any(view.chances for view in prober.views),
        observes_chance=prober.observes_chance,
        secrecy="simultaneous moves" if getattr(first, "has_simultaneous_moves", 0) else secrecy,
        has_small_features=bool(np.abs(seen).max() <= _SMALL),
        mean_length=float(np.mean(lengths)),
        longest=max(ended, default=None),
        symmetries=[] if secrecy else list(filter(replays, find_symmetries(shape, actions))),
    )
