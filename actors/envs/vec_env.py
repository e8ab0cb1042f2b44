"""A batch of envs that takes encoded actions and gives encoded observations."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.built_in import SHOCK_DUEL
from actors.envs.games import GameSeats
from actors.envs.native import EnvPoolEnvs, NativeEnvs
from actors.envs.petting_zoo import PettingZooEnvs
from actors.envs.plain import PlainEnvs
from actors.envs.seats import SeatedEnvs
from actors.envs.source import EnvSource
from actors.spaces.codecs import Codecs


class VecEnv(Protocol):
    """Without `ids`, a call is for all of its envs."""

    num_envs: int
    codecs: Codecs
    source: EnvSource
    can_restart_one: bool  # Whether an env can be reset while others play

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray: ...

    def step(self, actions: NDArray, ids: Ids | None = None) -> tuple[NDArray, ...]:
        """Observations, rewards, terminated and truncated. An env that has ended resets instead."""

    def final_info(self, row: int) -> dict[str, float] | None:
        """The values of `env.info_keys` for a row of the last step, whose episode has ended."""

    def method(self, name: str) -> Any:
        """An env's method of this name, or None."""

    def lives(self) -> NDArray:
        """Of each Atari game, after the last step."""

    def close(self) -> None: ...


def make_vec_env(
    source: EnvSource,
    codecs: Codecs,
    count: int,
    *,
    subsets: bool,
    exact_seeds: bool = False,
    threads: int = 1,
    on_step: Callable[[], None] = lambda: None,
    may_be_fewer: bool = False,
) -> VecEnv:
    """The fastest backend that serves.

    With `subsets`, calls take `ids`, which ALE's and Gymnasium's vector envs cannot. Without
    `exact_seeds`, a backend that is faster for it may ignore all seeds but the first.
    """
    if source.settings.backend == "envpool":
        return EnvPoolEnvs(source, codecs, count, threads, exact_seeds)
    if vector := source.vector(count, threads, subsets):
        return NativeEnvs(source, codecs, vector)
    return PlainEnvs(source, codecs, count, on_step, may_be_fewer)


def is_batched(source: EnvSource) -> bool:
    """Whether many of its seated envs cost little more to build and hold than one."""
    return bool(source.game) or source.settings.id == SHOCK_DUEL


def make_seated_envs(
    source: EnvSource, count: int, on_step: Callable[[], None] = lambda: None
) -> SeatedEnvs:
    """For a source that has `seats`."""
    if source.game:
        return GameSeats(source, count, on_step)
    if source.settings.id == SHOCK_DUEL:
        from actors.envs.shock_duel import DuelRinks  # Only here, since PettingZoo is an extra.

        return DuelRinks(source.seats, count, source.max_length, on_step)
    return PettingZooEnvs(source, count, on_step)
