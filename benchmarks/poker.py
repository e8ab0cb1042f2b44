"""Self-play where a policy must mix: OpenSpiel's exploitability of the policy that is saved."""

import argparse
from statistics import median

import numpy as np
import pyspiel
from harness import train
from open_spiel.python import policy as policies

import troupe

MINUTES = {"kuhn_poker": 3, "leduc_poker": 20}


def exploitability(run, name):
    game, saved = pyspiel.load_game(name), troupe.load_policy(run)
    table = policies.TabularPolicy(game)
    for row, state in enumerate(table.states):
        seen = np.array(state.information_state_tensor(), np.float32)
        chances = saved.action_probs(seen, state.legal_actions_mask()).astype(float)
        table.action_probability_array[row] = chances / chances.sum()
    return pyspiel.exploitability(game, policies.python_policy_to_pyspiel_policy(table))


def distance_from_uniform(checkpoint):
    """In rock, paper, scissors: the largest gap of any probability from a third."""
    saved, game, gaps = troupe.load_policy(checkpoint), troupe.make_env(checkpoint), []
    for _ in range(2):
        gaps.append(np.abs(saved.action_probs(game.observation(), game.legal_mask()) - 1 / 3).max())
        game.apply(0)
    return float(max(gaps))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=[*MINUTES, "matrix_rps"])
    parser.add_argument("overrides", nargs="*", help="key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    seconds, figures = 60 * MINUTES.get(arguments.game, 1), []
    words = [f"env.id=open_spiel/{arguments.game}", "algorithm.name=ppo", f"stop.seconds={seconds}"]
    words += ["checkpoint={every_steps: 2e5, keep: 1000}"] * (arguments.game not in MINUTES)
    for seed in arguments.seeds:
        with train(*words, *arguments.overrides, f"seed={seed}") as result:
            if arguments.game in MINUTES:
                figures.append(exploitability(result.folder, arguments.game))
            else:  # The worst of all checkpoints, so that a cycle cannot hide
                figures.append(
                    max(map(distance_from_uniform, result.folder.glob("checkpoints/0*")))
                )
            print(
                f"seed {seed}: {figures[-1]:.4f} after {result.metrics[-1]['env_steps']:,} steps",
                flush=True,
            )
    print(f"median: {median(figures):.4f}")
