"""`troupe play`: a person against a saved policy, in the terminal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from actors.errors import InputError
from actors.evaluation.game_player import GamePlayer, MoveView
from actors.games.game import optional

_MOST_SHOWN = 12


def _names(game: Any) -> dict[int, str]:
    legal = np.flatnonzero(game.legal_mask()).tolist()
    return {action: str(optional(game, "move_name", action)) for action in legal}


def _drawing(game: Any) -> str:
    if type(game).__str__ is not object.__str__:
        return str(game)
    is_over = game.returns() is not None
    return "The game is over." if is_over else f"Player {game.player} sees: {game.observation()}"


def _describe(views: list[MoveView], names: dict[int, str]) -> str:
    lines, width = [], max(map(len, names.values()))
    for action, is_chosen, share, value in views[:_MOST_SHOWN]:
        figures = [] if share is None else [f"policy {share:4.0%}"]
        figures += [] if value is None else [f"value {value:+.2f}"]
        lines.append("  ".join([f"{'>' if is_chosen else ' '} {names[action]:<{width}}", *figures]))
    more = [f"  and {len(views) - _MOST_SHOWN} more"] if len(views) > _MOST_SHOWN else []
    return "\n".join(lines + more)


def _ask(names: dict[int, str], hint: Callable[[], str]) -> int | None:
    """None if the person leaves. A move goes by its name, or by its number."""
    known = {str(action): action for action in names}
    known |= {"".join(name.lower().split()): action for action, name in names.items()}
    listing = ", ".join(n if n == str(a) else f"{n} ({a})" for a, n in names.items())
    while True:
        try:
            typed = input(f"Your move ({listing}; hint or quit): ").strip()
        except EOFError:
            return None
        if (word := "".join(typed.lower().split())) in known:
            return known[word]
        if word in ("quit", "q"):
            return None
        print(hint() if word == "hint" else f"{typed!r} is not a legal move here. Try again.")


def play_in_terminal(
    player: GamePlayer, seat: int, simulations: int | None, seed: int | None
) -> None:
    """The policy takes every other seat."""
    if not 0 <= seat < player.players:
        raise InputError(f"--seat is {seat}, but this game has seats 0 to {player.players - 1}.")
    if seed is not None and seed < 0:
        raise InputError("Give a seed of 0 or more.")
    player.check(simulations)
    game: Any = player.game()
    is_hidden = getattr(game, "has_hidden_information", False)
    moves: list[int] = []
    player.rng, length = np.random.default_rng(seed), 0
    while (returns := game.returns()) is None and length < player.max_length:
        if chances := optional(game, "chances"):
            odds = np.array(list(chances.values()), float)
            move: int | None = int(player.rng.choice(list(chances), p=odds / odds.sum()))
            print("" if is_hidden else f"Chance picks its outcome {move}.\n", end="")
        elif game.player == seat:
            print(f"\n{_drawing(game)}\n")
            names = _names(game)
            move = _ask(names, lambda n=names: _describe(player.view(moves, simulations), n))  # type: ignore[misc]
        else:
            views, names = player.view(moves, simulations), _names(game)
            move = views[0].action
            if not is_hidden:  # Or its view, and even its move, might give its secrets away.
                print(f"\n{_drawing(game)}\n\ntroupe's view:\n{_describe(views, names)}")
                print(f"troupe plays {names[move]}.")
        if move is None:
            return print("\nYou have left the game.")
        game.apply(move)
        moves.append(move)
        length += not chances
    print(f"\n{_drawing(game)}\n\n{_verdict(returns, seat)}")


def _verdict(returns: Any, seat: int) -> str:
    if returns is None:
        return "The game is cut off, and nobody has won."
    own, best_other = returns[seat], max(np.delete(returns, seat), default=None)
    if best_other is None:
        return f"Your return is {own:g}."
    result = "You win" if own > best_other else "You lose" if own < best_other else "It is a draw"
    return f"{result}, with a return of {own:g}."
