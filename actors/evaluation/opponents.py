"""The fixed opponents, by name: random, minimax, minimax:DEPTH and mcts:ROLLOUTS."""

import re
from typing import Any

import numpy as np

from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.files import require_extra
from actors.policies.agents import RandomAgent
from actors.policies.game_agents import AlphaBetaAgent, MCTSAgent
from actors.rollouts.lineups import Lineup, Player
from actors.search.alpha_beta import MAX_DEPTH
from actors.search.evaluation import knowing_nothing, with_rollouts
from actors.search.mcts import MAX_SIMULATIONS, MCTS
from actors.spaces.actions import ActionCodec
from actors.spaces.codecs import Codecs
from actors.spaces.observations import ObservationCodec

NAMES = "random, minimax, minimax:DEPTH or mcts:ROLLOUTS"
_ROLLOUT_PUCT = 2.0  # Single rollouts are noisy, so it explores more than with a network.


def is_opponent(name: str) -> bool:
    return bool(re.fullmatch(r"random|minimax|mcts|(minimax|mcts):[^/]*", name))


def usual_opponents(source: EnvSource) -> tuple[str, ...]:
    """The longer a game, the fewer rollouts an evaluation can afford."""
    game = source.game
    if not game or game.secrecy or game.players == 1 or game.mean_length > 100:
        return ("random",)
    return "random", f"mcts:{100 if game.mean_length <= 40 else 20}"


def parse_opponent(name: str, source: EnvSource) -> tuple[str, int]:
    """Its kind, and its depth or rollouts."""
    if not (found := re.fullmatch(r"(random|minimax)|(minimax|mcts):([0-9]{1,9})", name)):
        raise InputError(f"{name!r} is no opponent. Give {NAMES}, as in mcts:1000.")
    kind, size = found[1] or found[2], int(found[3] or MAX_DEPTH)
    most = MAX_SIMULATIONS if kind == "mcts" else MAX_DEPTH
    if not 1 <= size <= most:
        raise InputError(f"The number in {name} should be from 1 to {most:,}.")
    if kind != "random" and (not source.game or source.game.secrecy):
        cause = f"has {source.game.secrecy}" if source.game else "is no game that can be searched"
        raise InputError(f"{name} cannot play {source.settings.id}, which {cause}. Use random.")
    if kind == "mcts":
        require_extra("games", "numba")
    return kind, size


def opponent_lineup(name: str, source: EnvSource, envs: Any, rng: np.random.Generator) -> Lineup:
    """Among moves that seem equal, each of them chooses at random."""
    (kind, size), spaces = parse_opponent(name, source), envs.seats.spaces
    kinds, players = [each for n, each in enumerate(spaces) if each not in spaces[:n]], []
    for observations, actions, masked in kinds:
        codec = ActionCodec(actions)
        codecs = Codecs(ObservationCodec(observations, mask_size=codec.size * masked), codec)
        agent = (
            RandomAgent(codecs, rng)
            if kind == "random"
            else _searcher(kind, size, source, envs.boards, rng)
        )
        players.append(Player(agent, codecs))
    return Lineup(players, np.array([kinds.index(each) for each in spaces]))


def _searcher(
    kind: str, size: int, source: EnvSource, boards: Any, rng: np.random.Generator
) -> Any:
    assert source.game
    blind = knowing_nothing(boards.rules, rng, boards.on_step)
    if kind == "minimax":
        return AlphaBetaAgent(boards, blind, min(size, boards.max_length), rng)
    evaluate = with_rollouts(blind, 1.0, boards.rules, boards.max_length, rng)
    return MCTSAgent(
        boards, evaluate, MCTS(size, "puct", source.game.max_return, puct=_ROLLOUT_PUCT), rng
    )
