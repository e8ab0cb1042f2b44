"""Playing a saved policy against another, a fixed opponent or the user's own program."""

from contextlib import ExitStack, closing
from pathlib import Path

from actors.agent import Mode
from actors.envs.games import GameSeats
from actors.envs.lookup import Factory
from actors.envs.source import EnvSource
from actors.envs.vec_env import is_batched, make_seated_envs
from actors.errors import InputError
from actors.evaluation.contests import MOST_GAMES, Match, play_match
from actors.evaluation.game_player import GamePlayer, check_simulations
from actors.evaluation.opponents import NAMES, is_opponent, opponent_lineup
from actors.evaluation.scoring import MOST_ENVS, episode_seeds
from actors.policies.base import Policy
from actors.policies.team import fits_seats
from actors.process import compute_threads
from actors.rollouts.lineups import policy_lineup
from actors.seeds import own_globals, stream
from learner.checkpoints import Checkpoint
from troupe.saved import RunPath, env_of, open_run, policy_of

_MOST_OPENING_MOVES, _OPENING_SHARE = 6, 0.2
_SNAPSHOT = "snapshot:"


def load_player(
    run: RunPath, *, best: bool = False, mode: Mode | None = None, env: Factory | None = None
) -> GamePlayer:
    """The run's newest or best policy, as a player of its game."""
    folder, checkpoint = open_run(run, best)
    with env_of(folder, checkpoint, None, env, None, True) as source:
        if not source.game:
            raise InputError(f"{source.settings.id} is no game. Use troupe.load_policy.")
        policy, mode = policy_of(checkpoint, mode)
        return GamePlayer(policy, source, mode)


def match(
    run: RunPath,
    other: RunPath,
    games: int = 100,
    simulations: int | None = None,
    opening_moves: int | None = None,
    seed: int = 0,
    *,
    best: bool = False,
    env: Factory | None = None,
) -> Match:
    """Play a run against another, or random, minimax, minimax:DEPTH, mcts:ROLLOUTS or snapshot:N.

    The first takes each side in turn. Games between two runs open with a few random moves, unless
    something else varies them. `simulations` is for both runs.
    """
    if not 1 <= games <= 10**7 or seed < 0 or not 0 <= (opening_moves or 0) <= 1000:
        raise InputError("Give 1 to 10,000,000 games, a seed from 0, and 0 to 1,000 opening moves.")
    if is_opponent(str(run)) and not Path(run).exists():
        raise InputError(f"The first player must be a run, which says what game it is, not {run}.")
    folder, checkpoint = open_run(run, best, asks_live_run=True)
    contestants = [policy_of(checkpoint, None)]
    with own_globals(seed), compute_threads(1), ExitStack() as stack:
        source = stack.enter_context(env_of(folder, checkpoint, None, env, None, True))
        if not (source.seats and source.seats.side_count > 1):
            raise InputError(f"{source.settings.id} has only one side. Score it by troupe eval.")
        if isinstance(other, str) and other.startswith(_SNAPSHOT):
            contestants.append(_snapshot(open_run(run)[1], other.removeprefix(_SNAPSHOT)))
        elif not (isinstance(other, str) and is_opponent(other)):
            contestants.append(_rival(other, best, checkpoint, source))
        check_simulations(simulations, [policy for policy, _ in contestants])
        count = min(games, MOST_GAMES if is_batched(source) else MOST_ENVS)
        envs, rng = stack.enter_context(closing(make_seated_envs(source, count))), stream(seed, 1)
        lineups = [policy_lineup(each, envs, mode, rng, simulations) for each, mode in contestants]
        if isinstance(envs, GameSeats):
            usual = _usual_opening(source, [mode for _, mode in contestants])
            envs.openings = [usual if opening_moves is None else opening_moves]
        elif opening_moves:
            raise InputError(f"Opening moves would be ignored: {source.settings.id} is no game.")
        if len(lineups) == 1:
            lineups.append(opponent_lineup(str(other), source, envs, rng))
        return play_match(source, envs, lineups, episode_seeds(seed, games))


def _rival(run: RunPath, best: bool, first: Checkpoint, source: EnvSource) -> tuple[Policy, Mode]:
    if not Path(run).expanduser().exists():
        raise InputError(f"{run} is no run folder, and none of {NAMES}.")
    checkpoint = open_run(run, best, asks_live_run=True)[1]
    theirs, own, name = checkpoint.spec, first.spec, checkpoint.run["config"]["env"]["id"]
    is_alike = all(
        getattr(theirs, k) == getattr(own, k) for k in ("observations", "actions", "game")
    )
    is_alike &= checkpoint.run["config"]["env"]["kwargs"] == first.run["config"]["env"]["kwargs"]
    if not (is_alike and fits_seats(theirs, source.seats) and name == source.settings.id):
        raise InputError(
            f"{run} has learned {name}, which is not the first run's {source.settings.id} with "
            "the same settings. Give two runs of one game."
        )
    return policy_of(checkpoint, None)


def _snapshot(checkpoint: Checkpoint, number: str) -> tuple[Policy, Mode]:
    held = checkpoint.learner.get("league", {}).get("weights", {})
    if number not in held:
        raise InputError(
            f"The run's last checkpoint holds no snapshot {number}. It has: "
            f"{', '.join(held) or 'no league'}."
        )
    policy, mode = policy_of(checkpoint, None)
    policy.load({name: tensor.numpy() for name, tensor in held[number].items()})
    return policy, mode


def _usual_opening(source: EnvSource, modes: list[Mode]) -> int:
    assert source.game
    if modes != ["greedy", "greedy"] or source.game.has_chance or source.game.secrecy:
        return 0
    return min(_MOST_OPENING_MOVES, max(1, round(_OPENING_SHARE * source.game.mean_length)))
