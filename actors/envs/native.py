"""Vector envs that step a whole batch in one call: ALE, EnvPool, or an env's own class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.conforming import Misfit, flags, numbers, observation_reader
from actors.envs.envpool_backend import make_pool
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.spaces.codecs import Codecs
from actors.timing import actor_watch


class NativeEnvs:
    """It makes the boundary's checks once for each batch."""

    can_restart_one = True

    def __init__(self, source: EnvSource, codecs: Codecs, env: Any) -> None:
        self.source, self.codecs, self._env, self.num_envs = source, codecs, env, env.num_envs
        self._space = env.single_observation_space
        self._read, self._lengths = observation_reader(self._space), np.zeros(env.num_envs, int)
        self._infos: dict[str, Any] = {}

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray:
        if ids is None:
            seed = seeds if self.source.settings.atari else int(seeds[0])
            seen, self._infos = self._env.reset(seed=seed)
            return self._checked("reset", self.num_envs, seen)[0]
        self._lengths[ids] = 0
        seen = self._env.reset_copies(ids.copy(), seeds.tolist())
        return self._checked("reset_copies", len(ids), seen)[0]

    def step(self, actions: NDArray, ids: Ids | None = None) -> tuple[NDArray, ...]:
        actions = self.codecs.actions.decode(actions)
        actor_watch.steps += len(actions)
        return self._step(actions, ids)

    def final_info(self, row: int) -> dict[str, float] | None:
        watch = self.source.watch
        try:
            return watch.final_info(_row(self._infos, row)) if watch.info_keys else None
        except Misfit as misfit:
            raise InputError(f"{watch.name}, in step: {misfit}") from None

    def method(self, name: str) -> Any:
        return getattr(self._env, name, None)

    def lives(self) -> NDArray:
        return self._infos["lives"].copy()

    def close(self) -> None:
        self._env.close()

    def _step(self, actions: NDArray, ids: Ids | None) -> tuple[NDArray, ...]:
        if ids is None:
            *step, self._infos = self._env.step(actions)
            return self._checked("step", self.num_envs, *step)
        step = self._env.step_copies(ids.copy(), actions)
        if len(step) == 4:
            return self._checked("step_copies", len(ids), *step)
        # With one flag for both, an ending at the time limit is a truncation.
        seen, rewards, ended, _ = self._checked("step_copies", len(ids), *step, step[-1])
        self._lengths[ids] += 1
        is_at_limit = self._lengths[ids] >= self.source.max_length
        return seen, rewards, ended & ~is_at_limit, ended & is_at_limit

    def _checked(self, call: str, count: int, seen: Any, *outcomes: Any) -> tuple[NDArray, ...]:
        try:
            self.source.watch.look(self._space, seen := self._read(seen, (count,)))
            checks = zip(outcomes, _FIELDS, strict=False)
            checked = [check(value, field, (count,)) for value, (check, field) in checks]
        except Misfit as misfit:
            raise InputError(f"{self.source.watch.name}, in {call}: {misfit}") from None
        return self.codecs.observations.encode(seen, count), *checked


_FIELDS = (numbers, "reward"), (flags, "terminated"), (flags, "truncated")


def _row(infos: dict[str, Any], row: int) -> dict[str, Any]:
    return {k: _row(v, row) if isinstance(v, dict) else v[row] for k, v in infos.items()}


class EnvPoolEnvs(NativeEnvs):
    """EnvPool, which takes seeds only when it is built.

    For exact seeds it is built anew for every wave of episodes. Otherwise the first seeds start
    its envs, and each env's own generator takes over from there.
    """

    def __init__(
        self, source: EnvSource, codecs: Codecs, count: int, threads: int, exact_seeds: bool
    ) -> None:
        self.source, self.codecs, self.num_envs = source, codecs, count
        self._env, self._threads, self.can_restart_one = None, threads, not exact_seeds
        self._ending: Ids | None = None

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray:
        if self._env is None or not self.can_restart_one:
            self.close()
            pool = make_pool(self.source.settings, np.resize(seeds, self.num_envs), self._threads)
            super().__init__(self.source, self.codecs, pool)
        seen = self._env.reset(None if ids is None else ids.astype(np.int32))[0]
        return self._checked("reset", len(seeds), seen)[0]

    def end(self, ids: Ids) -> None:
        """Their next step, which must be one of all envs, resets them."""
        self._ending = ids

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _step(self, actions: NDArray, ids: Ids | None) -> tuple[NDArray, ...]:
        *step, self._infos = self._env.step(actions, ids)
        seen, *outcomes = self._checked("step", len(actions), *step)
        if (ending := self._ending) is not None:
            self._ending, seen[ending] = None, self.reset(ending, ending)
            for each in outcomes:
                each[ending] = 0
        return seen, *outcomes
