"""PettingZoo envs of either API, as `SeatedEnvs`."""

import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.conforming import copied
from actors.envs.seats import SeatStep
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.spaces.codecs import Codecs
from actors.spaces.observations import MASK_KEY, ObservationCodec
from actors.timing import actor_watch


class Report(NamedTuple):
    """What a reset or a step gives, by agent. It may leave out those that it does not concern."""

    observations: Mapping[Any, Any]
    rewards: Mapping[Any, float]
    terminated: Mapping[Any, bool]
    truncated: Mapping[Any, bool]
    infos: Mapping[Any, Any]


def stem(name: str) -> str:
    """An agent's name without its number."""
    return re.sub(r"[-_ ]*\d+$", "", name) or "agent"


class _Parallel:
    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Report:
        observations, infos = self.env.reset(seed=seed)
        return Report(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Any, Any], is_cut_off: bool) -> Report:
        return Report(*self.env.step(actions))

    def acting(self) -> Sequence[Any]:
        return self.env.agents


class _TurnBased:
    """An agent hears of its rewards, and of its end, when its turn comes."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Report:
        self.env.reset(seed=seed)
        return self._next_turn(Report({}, {}, {}, {}, {}))

    def step(self, actions: dict[Any, Any], is_cut_off: bool) -> Report:
        env = self.env
        env.step(actions[env.agent_selection])
        # Those who get a reward are named, so that one who does not exist is found at once.
        report: Any = self._next_turn(Report({}, dict.fromkeys(env.rewards, 0.0), {}, {}, {}))
        for agent in set(env.agents) - set(self.acting()) if is_cut_off else ():
            report.observations[agent], report.infos[agent] = (
                copied(env.observe(agent)),
                env.infos[agent],
            )
            report.rewards[agent] = env._cumulative_rewards[agent]
        return report

    def acting(self) -> Sequence[Any]:
        return [self.env.agent_selection] if self.env.agents else []

    def _next_turn(self, report: Any) -> Report:
        while self.env.agents:
            agent, (observation, *outcome) = self.env.agent_selection, self.env.last()
            for part, value in zip(report, (copied(observation), *outcome), strict=True):
                part[agent] = value
            if not (report.terminated[agent] or report.truncated[agent]):
                break
            self.env.step(None)
        return report


def driver_of(env: Any) -> _Parallel | _TurnBased:
    return _TurnBased(env) if hasattr(type(env), "agent_iter") else _Parallel(env)


def mask_of(observation: Any, info: Any) -> Any:
    holders = (each for each in (observation, info) if isinstance(each, Mapping))
    return next((each[MASK_KEY] for each in holders if MASK_KEY in each), None)


def unknown_agent(name: str, agent: Any, env: Any) -> InputError:
    return InputError(
        f"{name} gave a reward or an observation for {agent!r}, an agent that never existed: its "
        f"possible_agents are {reprlib.repr(env.possible_agents)}. Add it there, or leave it out."
    )


class PettingZooEnvs:
    def __init__(
        self, source: EnvSource, count: int, on_step: Callable[[], None] = lambda: None
    ) -> None:
        assert source.seats
        self.seats, self._source, self._on_step = source.seats, source, on_step
        with ExitStack() as stack:  # It closes every env, even if building or closing one fails.
            self.drivers = []
            for index in range(count):
                self.drivers.append(driver_of(source.single(index)))
                stack.callback(self.drivers[-1].env.close)
                on_step()
            self.close = stack.pop_all().close
        if len({id(driver.env) for driver in self.drivers}) < count:
            raise InputError(
                f"{source.settings.id} gave the same env twice. Build a new one each time."
            )
        self._agents = list(self.drivers[0].env.possible_agents)
        self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}
        self.acting = np.zeros((count, len(self._agents)), bool)
        self.has_appeared = self.acting.copy()
        self._seen: list[Any] = [None] * self.acting.size
        self._infos: list[Any] = [None] * self.acting.size
        self._actions: list[dict[Any, Any]] = [{} for _ in range(count)]
        self._present: list[set[Any]] = [set() for _ in range(count)]
        self._lengths, self._is_stale = [0] * count, np.ones(count, bool)
        self._states = np.zeros((count, self.seats.state_size), np.float32)
        self._plain = [ObservationCodec(each.observations) for each in self.seats.spaces]

    def reset(self, ids: Ids, seeds: NDArray | None = None) -> None:
        acting = []
        for place, env in enumerate(ids.tolist()):
            first, driver = env * len(self._agents), self.drivers[env]
            self._seen[first : first + len(self._agents)] = [None] * len(self._agents)
            self._present[env], self._lengths[env], self._actions[env] = set(), 0, {}
            self.has_appeared[env] = False
            acting += self._note(env, driver.reset(None if seeds is None else int(seeds[place])))
            if not self._present[env]:
                raise InputError(f"{self._source.settings.id} has no agents after a reset.")
        self._mark(ids, acting)

    def observe(self, rows: Ids, codecs: Codecs) -> NDArray:
        (codec, actions), masks = codecs, None
        seen = [self._seen[row] for row in rows.tolist()]
        try:
            if codec.mask_size:
                infos = (self._infos[row] for row in rows.tolist())
                masks = actions.read_masks(list(map(mask_of, seen, infos, strict=True)), False)
            return codec.encode_each(seen, masks)
        except (TypeError, ValueError, LookupError) as error:
            agent = self.seats.names[rows[0] % len(self._agents)]
            raise InputError(
                f"{self._source.settings.id}: an observation or mask of {agent}, or of an agent "
                f"like it, is missing or does not fit its space ({error})."
            ) from error

    def state(self, ids: Ids) -> NDArray:
        if len(stale := np.unique(ids[self._is_stale[ids]])):
            self._states[stale], self._is_stale[stale] = self._read_states(stale), False
        return self._states[ids]

    def choose(self, rows: Ids, actions: NDArray, codecs: Codecs) -> None:
        decoded = codecs.actions.decode(actions)
        for row, action in zip(
            rows.tolist(), decoded.tolist() if decoded.ndim == 1 else decoded, strict=True
        ):
            env, seat = divmod(row, len(self._agents))
            self._actions[env][self._agents[seat]] = action

    def step(self, ids: Ids) -> SeatStep:
        shape, seat_of, acting = (len(ids), len(self._agents)), self._seat_of, []
        rewards, (terminated, truncated) = np.zeros(shape), np.zeros((2, *shape), bool)
        for place, env in enumerate(ids.tolist()):
            actions, self._actions[env], before = self._actions[env], {}, self._present[env]
            self._lengths[env] += 1
            is_cut_off = self._lengths[env] >= self._source.max_length
            report = self.drivers[env].step(actions, is_cut_off)
            acting += self._note(env, report, is_cut_off)
            for agent, reward in report.rewards.items():
                rewards[place, seat_of[agent]] = reward
            for agent in before - self._present[env]:  # One that vanishes has no future either.
                is_alive = is_cut_off and agent in self.drivers[env].env.agents
                goes_on = (report.truncated.get(agent) or is_alive) and not report.terminated.get(
                    agent
                )
                (truncated if goes_on else terminated)[place, seat_of[agent]] = True
                if not goes_on:
                    self._seen[env * shape[1] + seat_of[agent]] = None
            actor_watch.steps += 1
        self._mark(ids, acting)
        self.has_appeared[ids] |= rewards != 0
        return SeatStep(rewards, terminated, truncated, ~self.acting[ids].any(1))

    def _note(self, env: int, report: Report, is_cut_off: bool = False) -> list[int]:
        """Keep what the agents have seen, and return the rows of those who act next."""
        driver, seat_of, first = self.drivers[env], self._seat_of, env * len(self._agents)
        present = set() if is_cut_off else set(driver.env.agents)
        if strangers := (report.rewards.keys() | present) - seat_of.keys():
            raise unknown_agent(self._source.settings.id, strangers.pop(), driver.env)
        for agent, observation in report.observations.items():
            if (seat := seat_of.get(agent)) is not None:  # Some envs add entries of their own.
                self._seen[first + seat], self._infos[first + seat] = (
                    observation,
                    report.infos.get(agent),
                )
        if any(report.terminated.values()) or any(report.truncated.values()):
            present -= {agent for ends in report[2:4] for agent, has in ends.items() if has}
            for agent in (each for each in seat_of if report.terminated.get(each)):
                self._seen[first + seat_of[agent]] = None  # Its last observation may be anything.
        self._present[env] = present
        self._on_step()
        return [first + seat_of[agent] for agent in driver.acting() if agent in present]

    def _mark(self, ids: Ids, acting: list[int]) -> None:
        self.acting[ids], self._is_stale[ids] = False, True
        self.acting.flat[acting] = self.has_appeared.flat[acting] = True

    def _read_states(self, ids: Ids) -> NDArray:
        if self.seats.has_own_state:
            states = [np.ravel(self.drivers[env].env.state()) for env in ids.tolist()]
            if (
                all(len(each) == self.seats.state_size for each in states)
                and np.isfinite(states).all()
            ):
                return np.array(states)
            raise InputError(
                f"{self._source.settings.id}: state() no longer gives {self.seats.state_size} "
                "finite numbers. Correct it, or set agents.critic=own."
            )
        parts = []
        for seat, codec in enumerate(self._plain):  # What each saw last; zeros for the absent
            seen = [self._seen[row] for row in (ids * len(self._plain) + seat).tolist()]
            parts.append(np.zeros((len(ids), *codec.shape), np.float32))
            if known := [place for place, each in enumerate(seen) if each is not None]:
                parts[-1][known] = codec.encode_each([seen[place] for place in known])
        return np.concatenate(parts, 1)
