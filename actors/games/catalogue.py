"""From an `env.id` to a game. numba and OpenSpiel load only when one is played."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from actors.errors import InputError
from actors.files import require_extra
from actors.games.facts import GameFacts
from actors.games.game import Game, Rules
from actors.games.objects import ObjectRules

BUILT_IN = {
    "troupe/TicTacToe-v0": "tic_tac_toe",
    "troupe/Hexapawn-v0": "hexapawn",
    "troupe/ConnectFour-v0": "connect_four",
    "troupe/Backgammon-v0": "backgammon",
}
_OPEN_SPIEL = "open_spiel/"


def _built_in(name: str, /, **kwargs: Any) -> Game:
    require_extra("games", "numba")
    from actors.games.compiled import CompiledRules

    if unknown := kwargs.keys() - {"max_episode_steps"}:
        raise InputError(f"env.kwargs.{min(unknown)} would be ignored by {name}. Remove it.")
    rules = CompiledRules(importlib.import_module(f"actors.games.{BUILT_IN[name]}"))
    return rules.game(rules.start(1)[0])


def _from_open_spiel(name: str, /, max_episode_steps: Any = None, **parameters: Any) -> Game:
    require_extra("games", "pyspiel")
    from actors.games.open_spiel import OpenSpielGame

    return OpenSpielGame.start(name, parameters)


def find_game(name: str) -> Callable[..., Game] | None:
    """What builds its first position from `env.kwargs`, if it is built in or OpenSpiel's."""
    if name.startswith(_OPEN_SPIEL):
        return partial(_from_open_spiel, name.removeprefix(_OPEN_SPIEL))
    name = name if name in BUILT_IN else f"{name}-v0"
    return partial(_built_in, name) if name in BUILT_IN else None


def rules_of(name: str, new_game: Callable[[], Game], facts: GameFacts) -> Rules:
    first: Any = new_game()
    if hasattr(first, "batch_rules"):
        return first.batch_rules(name, facts.features)
    return ObjectRules(name, new_game, facts.players, facts.actions, facts.features)
