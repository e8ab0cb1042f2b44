"""Playing a PettingZoo env at random, to learn its agents and their sides."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from actors.envs.petting_zoo import Report, driver_of, mask_of, stem, unknown_agent
from actors.envs.seats import Seats, SeatSpaces
from actors.errors import InputError
from actors.spaces.actions import ActionCodec, masked
from actors.spaces.descriptions import describe_actions, describe_observations
from actors.spaces.observations import ObservationCodec

MAX_AGENTS = 10_000
_FEW_STEPS, _STEPS_FOR_TWO_SIDES = 50, 300


def _random_play(
    name: str, env: Any, codecs: dict[Any, ActionCodec], steps: int
) -> Iterator[tuple[Report, bool]]:
    """Each report, and whether an episode has ended with it."""
    driver, rng, is_over = driver_of(env), np.random.default_rng(0), True
    for step in range(steps):
        if is_over:
            yield (report := driver.reset(step)), False
        if strangers := set(env.agents) - codecs.keys():
            raise unknown_agent(name, strangers.pop(), env)
        actions = {}
        for agent in driver.acting():
            codec, mask = (
                codecs[agent],
                mask_of(report.observations.get(agent), report.infos.get(agent)),
            )
            masks = codec.read_masks([mask], False) if codec.is_discrete else None
            (action,) = codec.decode(
                codec.greedy(masked(rng.uniform(-1, 1, (1, codec.size)), masks))
            )
            actions[agent] = action if action.ndim else action.item()
        report = driver.step(actions, False)
        if strangers := report.rewards.keys() - codecs.keys():
            raise unknown_agent(name, strangers.pop(), env)
        is_over = all(report.terminated.get(a) or report.truncated.get(a) for a in env.agents)
        yield report, is_over


def _state_size(env: Any) -> int:
    """0 unless it has a state of finite numbers. Many envs have none, or only at some times."""
    with suppress(Exception):
        return state.size if np.isfinite(state := np.asarray(env.state(), np.float32)).all() else 0
    return 0


def _state_is_observations(env: Any, report: Report, codecs: dict[Any, ObservationCodec]) -> bool:
    seen = report.observations
    joined = [codec.encode_each([seen[a]]).ravel() for a, codec in codecs.items() if a in seen]
    return np.array_equal(np.asarray(env.state(), np.float32), np.concatenate(joined))


def probe_seats(name: str, env: Any, wants_masks: bool | str) -> Seats:
    agents = list(getattr(env, "possible_agents", None) or ())
    names = list(map(str, agents))
    if not 1 <= len(set(names)) == len(agents) <= MAX_AGENTS:
        raise InputError(
            f"{name} needs possible_agents: a list of every agent that it may ever have, each "
            f"once, and at most {MAX_AGENTS:,}."
        )
    described = {
        a: (describe_observations(env.observation_space(a)), describe_actions(env.action_space(a)))
        for a in agents
    }
    actions = {agent: ActionCodec(each) for agent, (_, each) in described.items()}
    codecs = {agent: ObservationCodec(each) for agent, (each, _) in described.items()}
    stems = list(dict.fromkeys(map(stem, names)))
    sides = [0, 1] if len(agents) == 2 else [stems.index(stem(each)) for each in names]
    steps = _STEPS_FOR_TWO_SIDES if max(sides) == 1 else _FEW_STEPS
    with_masks, returns, sizes = set(), [dict.fromkeys(agents, 0.0)], set[int]()
    for report, is_over in _random_play(name, env, actions, steps):
        for agent in report.observations.keys() & codecs.keys() & set(env.agents):
            seen = report.observations[agent]
            try:
                codecs[agent].check(seen)
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(
                    f"{name}: the observation of {agent} does not fit its space. {error}"
                ) from error
            if mask_of(seen, report.infos.get(agent)) is not None:
                with_masks.add(repr(described[agent]))  # So also for those that have yet to join
        if not sizes and _state_size(env) and _state_is_observations(env, report, codecs):
            sizes.add(0)  # Joining them saves working them out a second time.
        sizes.add(0 if 0 in sizes else _state_size(env))
        for agent, reward in report.rewards.items():
            returns[-1][agent] += float(reward)
        returns += [dict.fromkeys(agents, 0.0)] * is_over
    totals = np.array([list(each.values()) for each in returns[:-1] or returns])
    metadata, is_telling = getattr(env, "metadata", {}), bool(totals.any())
    if is_telling and len(stems) == 1 and np.allclose(totals, totals[:, :1]):
        sides = [0] * len(agents)
    spaces = [
        SeatSpaces(
            *described[a],
            actions[a].is_discrete
            and (repr(described[a]) in with_masks if wants_masks == "auto" else bool(wants_masks)),
        )
        for a in agents
    ]
    state_size = sizes.pop() if len(sizes) == 1 else 0
    is_brief = (len(returns) - 1) * _FEW_STEPS >= steps
    has_images = any(codec.images for codec in codecs.values())
    joined = 0 if has_images else sum(codec.shape[0] for codec in codecs.values())
    is_zero_sum = metadata.get("is_zero_sum", is_telling and np.allclose(totals.sum(1), 0))
    # Whether a turn-based env hides anything cannot be seen from outside.
    return Seats(
        names, spaces, sides, bool(is_zero_sum), has_secrets=True, is_brief=is_brief,
        state_size=state_size or joined, has_own_state=bool(state_size),
    )  # fmt: skip
