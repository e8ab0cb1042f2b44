"""OpenSpiel's games, as `Game`s."""

from collections.abc import Hashable
from difflib import get_close_matches
from functools import cache
from itertools import chain
from random import Random
from typing import Any, Self

import numpy as np
import pyspiel
from numpy.typing import NDArray
from open_spiel.python.observation import make_observation

from actors.errors import InputError
from actors.games.game import CHANCE, OVER, States
from actors.games.objects import ObjectRules

_CHANCE, _OVER = int(pyspiel.PlayerId.CHANCE), int(pyspiel.PlayerId.TERMINAL)
_MOVES_COMPARED = 12


def _load(name: str, parameters: dict[str, Any]) -> Any:
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in kinds:
        hint = "".join(f" Did you mean {each}?" for each in get_close_matches(name, kinds, 1))
        raise InputError(f"env.id: OpenSpiel has no game called {name}.{hint}")
    known = kinds[name].parameter_specification
    if unknown := parameters.keys() - known.keys():
        raise InputError(
            f"env.kwargs: {name} has no parameter {min(unknown)}. It has: "
            f"{', '.join(sorted(known)) or 'none'}."
        )
    chosen: dict[str, Any] = (
        {"egocentric_obs_tensor": True} if "egocentric_obs_tensor" in known else {}
    )
    chosen |= {
        k: float(v) if type(v) is int and type(known[k]) is float else v
        for k, v in parameters.items()
    }
    try:
        return pyspiel.load_game(name, chosen)
    except (pyspiel.SpielError, TypeError) as error:
        raise InputError(f"env.kwargs: OpenSpiel cannot load {name} with these. {error}") from error


class _Setting:
    """What all positions of one game share."""

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        game = _load(name, parameters)
        kind, types = game.get_type(), pyspiel.GameType
        self.is_simultaneous = kind.dynamics == types.Dynamics.SIMULTANEOUS
        if kind.dynamics == types.Dynamics.MEAN_FIELD:
            raise InputError(f"env.id: {name} is a mean-field game, which troupe cannot play.")
        self.game = game = pyspiel.convert_to_turn_based(game) if self.is_simultaneous else game
        kind = game.get_type()
        self.is_hidden = kind.information != types.Information.PERFECT_INFORMATION
        # It draws within `apply`, so that a search would see one outcome as certain.
        self.is_hidden |= kind.chance_mode == types.ChanceMode.SAMPLED_STOCHASTIC
        self.is_zero_sum = kind.utility == types.Utility.ZERO_SUM
        self.recalls = self.is_hidden and kind.provides_information_state_tensor
        if not (self.recalls or kind.provides_observation_tensor):
            raise InputError(f"env.id: {name} has no observation tensor for a network to see.")
        recall = pyspiel.IIGObservationType(perfect_recall=True)
        observer = make_observation(game, recall) if self.recalls else make_observation(game)
        self.observer, self.actions = observer, game.num_distinct_actions()
        shape = (
            game.information_state_tensor_shape()
            if self.recalls
            else game.observation_tensor_shape()
        )
        self.shape = tuple(shape) if len(shape) == 3 else (-1,)
        self.tensor = observer.tensor.reshape(self.shape)
        self.marks = self._marks_of_movers()

    def _marks_of_movers(self) -> NDArray[np.float32] | None:
        """Where all players see the same, planes or features that say whose turn it is."""
        state, rng, players = self.game.new_initial_state(), Random(0), self.game.num_players()
        for _ in range(_MOVES_COMPARED):
            if players == 1 or self.is_hidden or state.is_terminal():
                break
            if not state.is_chance_node() and state.observation_tensor(
                0
            ) != state.observation_tensor(1):
                return None
            state.apply_action(rng.choice(state.legal_actions()))
        if players == 1 or self.is_hidden:
            return None
        marks = np.zeros((players, players - 1, *self.tensor.shape[1:]), np.float32)
        marks[np.arange(1, players), np.arange(players - 1)] = 1
        return marks


@cache
def _setting(name: str, parameters: tuple[tuple[str, Any], ...]) -> _Setting:
    try:
        return _Setting(name, dict(parameters))
    except pyspiel.SpielError as error:
        raise InputError(f"env.id: OpenSpiel cannot show {name} to a network. {error}") from error


class OpenSpielGame:
    """While chance acts, and at the end, `player` is the one who moved last."""

    __slots__ = "_next", "_setting", "player", "state"

    def __init__(self, setting: _Setting, state: Any, player: int, following: int) -> None:
        self._setting, self.state, self.player, self._next = setting, state, player, following

    @classmethod
    def start(cls, name: str, parameters: dict[str, Any]) -> Self:
        if nested := [key for key, value in parameters.items() if not isinstance(value, Hashable)]:
            raise InputError(f"env.kwargs.{nested[0]} should be a number, text, true or false.")
        setting = _setting(name, tuple(parameters.items()))
        following = (state := setting.game.new_initial_state()).current_player()
        return cls(setting, state, max(0, following), following)

    players = property(lambda self: self._setting.game.num_players())
    has_hidden_information = property(lambda self: self._setting.is_hidden)
    has_simultaneous_moves = property(lambda self: self._setting.is_simultaneous)
    has_one_view = property(lambda self: self._setting.marks is not None)
    is_zero_sum = property(lambda self: self._setting.is_zero_sum)

    def batch_rules(self, name: str, features: int) -> OpenSpielRules:
        return OpenSpielRules(name, self, features)

    def clone(self) -> Self:
        return type(self)(self._setting, self.state.clone(), self.player, self._next)

    def apply(self, action: int) -> None:
        self.state.apply_action(action)
        self._next = following = self.state.current_player()
        if following >= 0:
            self.player = following

    def returns(self) -> list[float] | None:
        return self.state.returns() if self._next == _OVER else None

    def legal_mask(self) -> NDArray[np.bool_]:
        return np.array(self.state.legal_actions_mask(self.player), bool)

    def observation(self) -> NDArray[np.float32]:
        setting = self._setting
        setting.observer.set_from(self.state, self.player)
        if setting.marks is None:
            return setting.tensor.copy()
        return np.concatenate([setting.tensor, setting.marks[self.player]])

    def chances(self) -> dict[int, float] | None:
        return dict(self.state.chance_outcomes()) if self._next == _CHANCE else None

    def key(self) -> Hashable:
        """Nothing shorter is safe, since rules such as ko depend on the past."""
        return tuple(self.state.history())

    def move_name(self, action: int) -> str:
        return self.state.action_to_string(action)

    def __str__(self) -> str:
        """With hidden information, only what `player` may know until the game is over."""
        if not self._setting.is_hidden or self._next == _OVER:
            return str(self.state).rstrip()
        if self._setting.game.get_type().provides_information_state_string:
            return self.state.information_state_string(self.player)
        return self.state.observation_string(self.player)


class OpenSpielRules(ObjectRules):
    """The search's inner loops, with as few calls as OpenSpiel allows."""

    def __init__(self, name: str, first: OpenSpielGame, features: int) -> None:
        self._setting = setting = first._setting
        super().__init__(name, first.clone, first.players, setting.actions, features)

    def after(self, states: States, actions: NDArray[np.int64]) -> States:
        setting, games = self._setting, []
        for game, action in zip(states.tolist(), actions.tolist(), strict=True):
            following = (state := game.state.child(action)).current_player()
            player = following if following >= 0 else game.player
            games.append(OpenSpielGame(setting, state, player, following))
        return np.fromiter(games, object, len(games))

    def masks(self, games: list[Any]) -> NDArray[np.float32]:
        legal = [game.state.legal_actions() for game in games]
        rows = np.arange(len(games)).repeat(list(map(len, legal)))
        masks = np.zeros((len(games), self.actions), np.float32)
        masks[rows, np.fromiter(chain.from_iterable(legal), np.intp, len(rows))] = 1
        return masks

    def kinds(self, games: list[Any]) -> NDArray[np.int64]:
        following = np.array([game._next for game in games], np.int64)
        return CHANCE * (following == _CHANCE) + OVER * (following == _OVER)

    def observe(self, states: States) -> NDArray[np.float32]:
        observer, marks, games = self._setting.observer, self._setting.marks, states.tolist()
        observations = np.empty((len(games), self._features), np.float32)
        tensor, size = observer.tensor, observer.tensor.size
        for row, game in zip(observations[:, :size], games, strict=True):
            observer.set_from(game.state, game.player)
            row[...] = tensor
        if marks is not None:
            observations[:, size:] = marks.reshape(len(marks), -1)[[game.player for game in games]]
        return observations
