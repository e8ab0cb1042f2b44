"""Resolving what is particular to games and to envs with several agents."""

import itertools
import reprlib
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from actors.envs.petting_zoo import stem
from actors.envs.seats import Seats
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.evaluation.opponents import parse_opponent, usual_opponents
from actors.policies.base import PolicySpec
from actors.policies.central_critic import with_central_critic
from actors.policies.team import team_spec
from cluster.config.schema import AgentSettings, Experiment
from learner.algorithms import ALGORITHMS
from learner.protocol import LeagueSettings

_LARGEST_AUTO_STATE = 512  # A larger one would cost more than the rest of the networks.
_PAST_SHARES = {"latest": 0.05, "history": 0.5, "prioritized": 0.5}
_listed = reprlib.Repr(maxlist=12).repr


def is_team(given: Experiment, source: EnvSource) -> bool:
    """Whether each agent has a seat of its own, rather than one searching policy all."""
    kind, name, seats = type(given.algorithm), given.algorithm.name, source.seats
    if seats and not (kind.serves_agents or kind.serves_games):
        able = [
            each
            for each, algorithm in ALGORITHMS.items()
            if algorithm.settings.serves_agents or (source.game and algorithm.settings.serves_games)
        ]
        what = "a game" if source.game else "an env with several agents"
        raise InputError(
            f"algorithm.name: {name} cannot learn {what}. Use one of {', '.join(able)}."
        )
    if seats and kind.serves_agents:
        return True
    if given.league or given.agents:
        cause = f"{name} plays every side itself" if seats else f"{given.env.id} has only one side"
        section = "league" if given.league else "agents"
        raise InputError(f"{section} would be ignored, since {cause}. Remove it.")
    return False


def league_of(given: Experiment, seats: Seats, is_game: bool) -> LeagueSettings | None:
    """Games are learned by self-play, and so are envs with two sides whose returns cancel."""
    if given.league and seats.side_count < 2:
        raise InputError(
            f"league: {given.env.id} has only one side, so there is nobody to play against. Sides "
            "are two agents, or agents whose names differ in more than a number. Remove league."
        )
    is_contest = seats.side_count > 1 if is_game else seats.side_count == 2 and seats.is_zero_sum
    league = given.league or (LeagueSettings() if is_contest else None)
    if league and league.exploiters and league.opponents == "latest":
        raise InputError(
            "league.exploiters would be ignored, since the main agent would never train against "
            "them. Set league.opponents=prioritized."
        )
    return league


def with_past_share(league: LeagueSettings | None) -> LeagueSettings | None:
    """The stored settings keep `auto`, so that it follows a change of `opponents`."""
    if league and league.past_share == "auto":
        return league.model_copy(update={"past_share": _PAST_SHARES[league.opponents]})
    return league


def with_opponents(given: Experiment, source: EnvSource, has_league: bool) -> EnvSource:
    """A run that plays itself is scored against fixed opponents."""
    chosen = given.eval.opponents
    if not (has_league or (source.game and source.game.players > 1)):
        if chosen != "auto":
            raise InputError("eval.opponents would be ignored, as this is no self-play. Remove it.")
        return source
    opponents = usual_opponents(source) if chosen == "auto" else tuple(chosen)
    try:
        for each in opponents:
            parse_opponent(each, source)
    except InputError as error:
        raise InputError(f"eval.opponents: {error}") from error
    return replace(source, opponents=opponents)


def seats_by_policy(settings: AgentSettings, seats: Seats) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    if settings.policies == "auto":
        alike: dict[tuple[str, str], list[int]] = {}
        for seat, agent in enumerate(seats.names):
            alike.setdefault((stem(agent), repr(seats.spaces[seat])), []).append(seat)
        for (name, _), own in alike.items():
            numbered = (f"{name}_kind{n}" for n in itertools.count(2))
            groups[next(n for n in itertools.chain([name], numbered) if n not in groups)] = own
        return groups
    for name, patterns in settings.policies.items():
        groups[name] = _matching(name, [patterns] if isinstance(patterns, str) else patterns, seats)
    for seat, agent in enumerate(seats.names):
        if len(owners := [name for name, own in groups.items() if seat in own]) != 1:
            found = f"both {owners[0]} and {owners[1]}" if owners else "no policy"
            raise InputError(f"agents.policies: {agent} matches {found}. Give it exactly one.")
    return groups


def _matching(policy: str, patterns: list[str], seats: Seats) -> list[int]:
    found: set[int] = set()
    for pattern in patterns or [""]:
        matches = {
            n for n, name in enumerate(seats.names) if name == pattern or fnmatchcase(name, pattern)
        }
        if not matches:
            raise InputError(
                f"agents.policies.{policy}: {pattern!r} matches no agent. They are "
                f"{_listed(seats.names)}."
            )
        found |= matches
    first, *others = sorted(found)
    if odd := [seat for seat in others if seats.spaces[seat] != seats.spaces[first]]:
        raise InputError(
            f"agents.policies.{policy}: {seats.names[first]} and {seats.names[odd[0]]} have "
            "unequal spaces, so they cannot share a policy. Give each its own."
        )
    return [first, *others]


def joined(
    settings: AgentSettings, seats: Seats, groups: dict[str, list[int]], specs: list[PolicySpec],
    is_self_play: bool,
) -> tuple[AgentSettings, PolicySpec]:  # fmt: skip
    """The settings with their critic decided, and the spec of the whole team."""
    obstacles = {
        "only ppo and impala have a critic": specs[0].head != "actor_critic",
        "this env has no state, and no observations that could be joined": not seats.state_size,
        "it needs an mlp on vectors of features": any(
            spec.network != "mlp" or spec.observation_codec().images for spec in specs
        ),
    }
    obstacle, critic = (
        next((text for text, is_met in obstacles.items() if is_met), None),
        settings.critic,
    )
    if obstacle and critic == "central":
        raise InputError(f"agents.critic cannot be central: {obstacle}. Set it to own.")
    if critic == "auto":
        is_cheap = seats.state_size <= _LARGEST_AUTO_STATE and len(seats.names) > 1
        critic = "central" if is_cheap and not (obstacle or is_self_play) else "own"
    if critic == "central":
        specs = [with_central_critic(spec, seats.state_size) for spec in specs]
    places = {seat: place for place, own in enumerate(groups.values()) for seat in own}
    of_seat, members = [places[n] for n in sorted(places)], dict(zip(groups, specs, strict=True))
    return settings.model_copy(update={"critic": critic}), team_spec(members, of_seat, seats)


def refuse_what_teams_lack(given: Experiment, algorithm: Any) -> None:
    keys = [
        f"algorithm.{k}"
        for k in ("curiosity", "auxiliary", "transfer", "detour_rate")
        if getattr(algorithm, k, None)
    ]
    keys += ["learner.count"] * (given.learner.count > 1)
    if keys:
        raise InputError(f"{keys[0]} does not work with several agents. Remove it.")
