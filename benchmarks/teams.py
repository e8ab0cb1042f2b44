"""Several agents: speed against RLlib and the bare env, two sides, and many agents.

For the score on simple_spread, use `time_to_score.py spread-ppo --episodes 300`.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import peer_runs
from harness import train
from limits import setup_of
from mpe2 import simple_spread_v4

from actors.envs.vec_env import make_seated_envs
from actors.evaluation.opponents import opponent_lineup
from actors.rollouts.lineups import play_lineups, policy_lineup
from troupe.saved import env_of, open_run, policy_of


def bare_rate(seconds):
    env, steps, started = simple_spread_v4.parallel_env(), 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        env.reset()
        while env.agents:
            env.step({agent: (steps + n) % 5 for n, agent in enumerate(env.agents)})
            steps += 1
    return steps / (time.perf_counter() - started)


def speed(overrides):
    with ProcessPoolExecutor(cores := os.process_cpu_count()) as processes:
        bare = sum(processes.map(bare_rate, [6] * cores))
    with train("spread-ppo", "stop.seconds=30", "eval.episodes=0", *overrides) as result:
        ours = result.rate("trained_steps")
    setup = setup_of("spread-ppo", "cluster.address=serial")
    same = setup.settings.model_dump(include={"batch_steps", "minibatch_steps", "epochs"})
    same |= {"program": "rllib_spread", "hidden": setup.spec.hidden, "copies": setup.copies}
    theirs = peer_runs.rate("rllib", same, 15)
    print(f"{ours:,.0f} steps a second: {ours / bare:.0%} of the bare env's {bare:,.0f}")
    print(f"and {ours / theirs:.2f} times RLlib's {theirs:,.0f}")


def tag(overrides):
    words = "env.id=mpe2.simple_tag_v4:parallel_env", "algorithm.name=ppo", "stop.seconds=300"
    with train(*words, *overrides) as result:
        folder, checkpoint = open_run(result.folder)
    with env_of(folder, checkpoint, None, None, None, True) as source:
        envs, rng, seeds = make_seated_envs(source, 16), np.random.default_rng(0), np.arange(160)
        policy, mode = policy_of(checkpoint, None)
        lineups = [
            policy_lineup(policy, envs, mode, rng),
            opponent_lineup("random", source, envs, rng),
        ]

        def returns(random_side):
            seating = np.tile(np.array(source.seats.sides) == random_side, (len(seeds), 1)).astype(
                int
            )
            played = play_lineups(envs, lineups, seating, seeds, source.max_length, lambda *_: 0)
            return source.seats.by_side(played.returns)

        with closing(envs):
            trained = returns(None)
            for side, name in enumerate(["hunters", "prey"]):
                figures = (
                    f"{r.mean():.1f} ± {r.std() / len(r) ** 0.5:.1f}"
                    for r in (trained[:, side], returns(side)[:, side])
                )
                print("{}: {} when trained, {} at random".format(name, *figures))


def agents(overrides):
    """On an env whose own cost for each agent stays the same."""
    os.chdir(Path(__file__).parent)  # Where that env is
    words = (
        "env.id=plain_teams:Crowd",
        "algorithm.name=ppo",
        "cluster.address=serial",
        "eval.episodes=0",
    )
    for count in (10, 100):
        with train(*words, "stop.seconds=15", f"env.kwargs.agents={count}", *overrides) as result:
            print(f"{count} agents: {1e6 / count / result.rate('trained_steps', 1):.1f} µs apiece")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=(parts := {each.__name__: each for each in (speed, tag, agents)})
    )
    parser.add_argument("overrides", nargs="*", help="key=value")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.overrides)
