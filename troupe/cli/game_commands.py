"""The commands that play games."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from troupe.cli.common import find_users_modules, reporting_errors, running
from troupe.cli.options import BestOption, RunArgument

Simulations = Annotated[
    int | None, typer.Option(help="For each move. By default, algorithm.play_simulations.")
]


def match(
    first: RunArgument,
    second: Annotated[
        str,
        typer.Argument(
            metavar="OTHER", help="A run, random, minimax[:DEPTH], mcts:ROLLOUTS or snapshot:N."
        ),
    ],
    games: Annotated[int, typer.Option(help="How many to play.")] = 100,
    simulations: Simulations = None,
    opening_moves: Annotated[
        int | None, typer.Option(help="Random ones. By default, a few between two runs.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed plays the same games.")] = 0,
    best: BestOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Play a run against another player, taking each side in turn."""
    with running():
        from troupe import matches

        result = matches.match(first, second, games, simulations, opening_moves, seed, best=best)
    print(json.dumps(asdict(result)) if as_json else result.summary())


def play(
    path: RunArgument,
    seat: Annotated[int, typer.Option(help="Yours: 0 moves first, 1 second.")] = 0,
    simulations: Simulations = None,
    seed: Annotated[int | None, typer.Option(help="For the dice, and sampled moves.")] = None,
    best: BestOption = False,
) -> None:
    """Play a game against a run's policy."""
    find_users_modules()
    from troupe import matches, playing

    with reporting_errors():
        playing.play_in_terminal(matches.load_player(path, best=best), seat, simulations, seed)


COMMANDS = match, play
