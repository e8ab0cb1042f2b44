"""AlphaZero on Connect Four: its mistakes on solved positions, and its wins against OpenSpiel.

A line of the file has the columns played, from 1; a score; and the columns that keep the result.
"""

import argparse
from pathlib import Path
from statistics import fmean, median

import numpy as np
from harness import train
from judges import against_open_spiel, searching

from actors.games.game import MOVE


def mistakes(run, positions, simulations):
    """The share of positions in which its move gives away a win or a draw."""
    lines = [line.split() for line in Path(positions).read_text().splitlines()]
    with searching(run, len(lines), simulations) as (games, choose):
        ids = np.arange(len(lines))
        games.restart(ids)
        for ply in range(max(len(line[0]) for line in lines)):
            going = [n for n, line in enumerate(lines) if len(line[0]) > ply]
            games.move(ids[going], np.array([int(lines[n][0][ply]) - 1 for n in going]))
        assert (games.kinds == MOVE).all()
        moves = np.concatenate([choose(part) for part in np.array_split(ids, 4)])
    return fmean(str(move + 1) not in line[2] for move, line in zip(moves, lines, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("positions", type=Path)
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    words = ["env.id=troupe/ConnectFour-v0", "algorithm.name=alphazero", *arguments.overrides]
    shares, wins = [], []
    for seed in arguments.seeds:
        with train(*words, f"seed={seed}", f"stop.seconds={60 * arguments.minutes}") as result:
            shares.append(mistakes(result.folder, arguments.positions, 600))
            results = against_open_spiel(result.folder, "connect_four", {}, 100, 600)
            wins.append(results[0])
            print(
                f"seed {seed}: {result.metrics[-1]['env_steps']:,} moves; "
                f"{shares[-1]:.1%} mistakes; wins, draws and losses against MCTS: {results}",
                flush=True,
            )
    print(f"median: {median(shares):.1%} mistakes, {median(wins)}% wins")
