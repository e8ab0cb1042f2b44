"""Human-normalised Atari scores.

The table holds DeepMind's metrics for random and human play of 57 games with no-op starts, as in
Wang et al. (2016), "Dueling Network Architectures for Deep Reinforcement Learning".
"""

import csv
from pathlib import Path


def human_normalized(game: str, score: float) -> float | None:
    """None for a game that the table lacks."""
    with Path(__file__).with_suffix(".csv").open(newline="") as table:
        for row in csv.DictReader(table):
            if row["game"] == game:
                return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None
