"""Playing a saved run against outside engines, which serve only as judges."""

from contextlib import contextmanager

import numpy as np

from actors.envs.games import GameSeats
from actors.process import compute_threads
from actors.rollouts.lineups import policy_lineup
from troupe.saved import env_of, open_run, policy_of


@contextmanager
def searching(run, count, simulations=None):
    """So many games of the run's own kind, and a function that gives its moves in some of them."""
    folder, checkpoint = open_run(run)
    policy, mode = policy_of(checkpoint, None)
    with env_of(folder, checkpoint, None, None, None, True) as source, compute_threads(1):
        envs = GameSeats(source, count, lambda: None)
        (player,), _ = policy_lineup(policy, envs, mode, np.random.default_rng(0), simulations)
        player.agent.begin(rows := np.arange(envs.acting.size), rows)

        def choose(ids):
            rows = ids * source.game.players + envs.games.players[ids]
            return player.agent.act(rows, player.observe(envs, rows))[0]

        yield envs.games, choose


def against_open_spiel(run, name, parameters, count, simulations=None):
    """Wins, draws and losses against OpenSpiel's MCTS with 1,000 rollouts and its solver."""
    import pyspiel

    game, everyone = pyspiel.load_game(name, parameters), np.arange(count)
    states, seats = [game.new_initial_state() for _ in range(count)], everyone % 2
    bot = pyspiel.MCTSBot(
        game, pyspiel.RandomRolloutEvaluator(1, 1), 2.0, 1000, 1000, True, 1, False
    )
    with searching(run, count, simulations) as (games, choose):
        games.restart(everyone)
        while len(ids := np.flatnonzero([not state.is_terminal() for state in states])):
            theirs = ids[games.players[ids] != seats[ids]]
            ids = theirs if len(theirs) else ids
            moves = np.array([bot.step(states[n]) for n in ids]) if len(theirs) else choose(ids)
            games.move(ids, moves)
            for number, move in zip(ids, moves, strict=True):
                states[number].apply_action(move)
    results = np.sign([state.returns()[seat] for state, seat in zip(states, seats, strict=True)])
    return [int((results == each).sum()) for each in (1, 0, -1)]
