"""How an actor's envs are shared out, on which the actor and the learner must agree."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.policies.team import member_specs
from learner.protocol import Packet, Setup

_EXPLOITERS_SHARE = 0.25  # Of the envs, for all of them together
MAIN = -1  # In place of a snapshot's number, as an exploiter's opponent


class Part(NamedTuple):
    """One policy of one team. Team 0 is the main agent, and the others are its exploiters."""

    team: int
    rows: Ids
    setup: Setup[Any]  # In which each row counts as an env


class Played(NamedTuple):
    """A packet's payload."""

    packets: list[Packet]  # One for each part
    # For each (team, opponent), the games and the team's points, with 1 for a win
    results: dict[tuple[int, int], tuple[int, float]]


def teams_of_envs(setup: Setup[Any]) -> NDArray[np.intp]:
    exploiters = setup.league.exploiters if setup.league else 0
    each = max(1, round(_EXPLOITERS_SHARE * setup.copies / max(1, exploiters)))
    return np.arange(exploiters + 1).repeat(
        [setup.copies - each * exploiters, *[each] * exploiters]
    )


def parts_of(setup: Setup[Any]) -> list[Part]:
    """All have as many packets in a batch as the run's settings give, so they update together."""
    teams, of_seat, parts = (
        teams_of_envs(setup),
        np.array(setup.spec.options["of_seat"]),
        list[Part](),
    )
    settings = setup.settings
    packets = -(-settings.batch_steps // (settings.unroll * setup.copies))
    for team in range(teams[-1] + 1):
        for member, spec in enumerate(member_specs(setup.spec).values()):
            rows = np.flatnonzero((teams == team)[:, None] & (of_seat == member))
            own = settings.model_copy(update={"batch_steps": packets * settings.unroll * len(rows)})
            seed = setup.seed + (len(parts) << 64)
            parts.append(
                Part(
                    team, rows, replace(setup, settings=own, spec=spec, seed=seed, copies=len(rows))
                )
            )
    return parts
