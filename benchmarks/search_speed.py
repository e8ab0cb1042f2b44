"""Simulations a second on one core, in self-play on Connect Four with a 2x256 MLP.

Beside the network alone, OpenSpiel's Python MCTS with the same network, and mctx with pgx.
"""

import argparse
import os
import time
from functools import lru_cache
from pathlib import Path
from statistics import median

import numpy as np
import pyspiel
import torch
from harness import peer_python, peer_rate
from limits import setup_of
from open_spiel.python.algorithms import mcts

from actors.process import compute_threads
from actors.seeds import stream
from learner.base.self_play import SelfPlayActor
from learner.protocol import ActorContext

SIMULATIONS, GAMES = 32, 256


def per_second(work, seconds):
    """`work` returns how much it has done."""
    work()
    done, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        done += work()
    return done / (time.perf_counter() - started)


def self_play(env):
    """An actor, and its work: only simulations that ask the network count."""
    sizes = f"algorithm.simulations={SIMULATIONS}", f"actors.envs={GAMES}"
    setup = setup_of(f"env.id={env}", "algorithm.name=alphazero", *sizes)
    actor, rows = SelfPlayActor(setup, ActorContext(stream(0), 1, bool)), []
    actor.policy.load(setup.new_policy(0).export())
    actor.policy.value_head.register_forward_hook(lambda _, __, out: rows.append(len(out)))

    def work():
        rows.clear()
        actor.unroll()
        return sum(rows)

    return actor.policy, work


def network_alone(policy):
    inputs = (torch.rand(GAMES, *policy.observations.shape) < 0.2).float()

    @torch.no_grad()
    def work():
        with torch.autocast("cpu", enabled=False):  # Lowered weights are kept, as in an actor.
            return sum(len(policy.from_inputs(inputs, None)[0]["values"]) for _ in range(20))

    return work


def open_spiel(policy):
    game = pyspiel.load_game("connect_four")

    @lru_cache(1 << 16)
    @torch.no_grad()
    def judged(seen):
        heads = policy.from_inputs(torch.tensor([seen]), None)[0]
        return heads["action"][0].softmax(0).tolist(), heads["values"][0].numpy()

    class Evaluator(mcts.Evaluator):
        def evaluate(self, state):
            return judged(tuple(state.observation_tensor()))[1]

        def prior(self, state):
            chances = judged(tuple(state.observation_tensor()))[0]
            return [(action, chances[action]) for action in state.legal_actions()]

    puct, noise = mcts.SearchNode.puct_value, (0.25, 1.0)
    bot = mcts.MCTSBot(
        game, 2, 100, Evaluator(), False, child_selection_fn=puct, dirichlet_noise=noise
    )

    def work():
        state = game.new_initial_state()
        while not state.is_terminal():
            state.apply_action(bot.step(state))
        return 100 * state.move_number()

    return work


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    seconds, python = parser.parse_args().seconds, peer_python("mctx")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    program = Path(__file__).with_name("peer_programs").joinpath("run_mctx.py").read_text()
    with compute_threads(1):
        (policy, built_in), (theirs, adapted) = map(
            self_play, ["troupe/ConnectFour-v0", "open_spiel/connect_four"]
        )
        works = {"built in": built_in, "network alone": network_alone(policy)}
        works |= {"adapter": adapted, "OpenSpiel's MCTS": open_spiel(theirs)}
        rounds = [
            {name: per_second(work, seconds) for name, work in works.items()}
            | {"mctx": peer_rate(python, program, seconds, SIMULATIONS, GAMES)}
            for _ in range(3)
        ]
    print(f"The network computes in {policy.torso_dtype}.")
    for name in rounds[0]:
        print(f"{name}: {median(each[name] for each in rounds):,.0f} a second")
    pairs = [("built in", other) for other in ("network alone", "OpenSpiel's MCTS", "mctx")]
    for ours, other in [*pairs, ("adapter", "OpenSpiel's MCTS")]:
        print(f"{ours} / {other}:", np.sort([each[ours] / each[other] for each in rounds]).round(2))
