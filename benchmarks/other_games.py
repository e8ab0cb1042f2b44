"""AlphaZero's unchanged defaults on OpenSpiel's games, against its MCTS with 1,000 rollouts."""

import argparse
import json

from harness import train
from judges import against_open_spiel

GAMES = {"othello": {}, "go": {"board_size": 5}}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("game", choices=GAMES)
parser.add_argument("overrides", nargs="*", help="key=value")
parser.add_argument("--minutes", type=float, default=15)
parser.add_argument("--games", type=int, default=100)
arguments = parser.parse_args()
name, kwargs = arguments.game, GAMES[arguments.game]
words = [
    f"env.id=open_spiel/{name}",
    f"env.kwargs={json.dumps(kwargs)}",
    "algorithm.name=alphazero",
]
with train(*words, f"stop.seconds={60 * arguments.minutes}", *arguments.overrides) as result:
    results = against_open_spiel(result.folder, name, kwargs, arguments.games)
print(f"{name}, after {result.metrics[-1]['env_steps']:,} moves: wins, draws and losses {results}")
