"""What a step would have earned with another goal, and whether it would have ended the episode."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors import plugins
from actors.errors import InputError

type GoalFunction = Callable[[Any, Any, Any], Any]  # Of achieved and desired goals, and the info


class Batched:
    """A goal function on batches. It is called for each row unless it proves to serve them."""

    def __init__(self, function: GoalFunction, name: str) -> None:
        self._function, self._name = function, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: NDArray, desired: NDArray) -> NDArray:
        if self._takes_batches:
            return self._at_once(achieved, desired)
        rows = zip(achieved, desired, strict=True)
        try:
            results = np.array([self._function(*goals, {}) for goals in rows], np.float32)
            results = results.reshape(len(achieved))
        except Exception as error:
            raise InputError(
                f"algorithm.her: {self._name} failed {plugins.explain(error)}. It gets two goals "
                "and an empty info, and must give one number. Correct it, or name another "
                "function in algorithm.her_reward."
            ) from error
        if not np.isfinite(results).all():
            raise InputError(f"algorithm.her: {self._name} gave {results.sum()}. Keep it finite.")
        if self._takes_batches is None and np.ptp(results):  # Equal results would prove nothing.
            self._takes_batches = False
            with suppress(Exception):
                at_once = self._at_once(achieved, desired)
                self._takes_batches = np.allclose(at_once, results, atol=1e-6)
        return results

    def _at_once(self, achieved: NDArray, desired: NDArray) -> NDArray:
        infos = np.full(len(achieved), {})
        return np.asarray(self._function(achieved, desired, infos), np.float32).reshape(len(infos))


class GoalRules:
    def __init__(
        self, reward: GoalFunction, terminated: GoalFunction | None, success_ends: bool | None
    ) -> None:
        """Without `success_ends`, the env's `terminated` says so, or else the real episodes do."""
        self.rewards = Batched(reward, getattr(reward, "__name__", "the reward function"))
        self._terminated, self._is_learned = terminated, success_ends is None
        self._ends: Batched | None = None
        self.success_ends, self._seen = success_ends is not False, np.zeros(0)

    def watch(self, achieved: NDArray, desired: NDArray, terminated: NDArray) -> None:
        """Learn from the steps of a real episode whether reaching the goal ends one."""
        if self._is_learned and self._terminated:
            with suppress(NotImplementedError):  # As in an abstract GoalEnv
                if self._terminated(achieved[0], desired[0], {}) is not None:
                    self._ends = Batched(self._terminated, "compute_terminated")
            self._terminated, self._is_learned = None, self._ends is None
        if self._is_learned and self.success_ends:
            rewards, best = self.rewards(achieved, desired), self.rewards(desired, desired)
            self._seen = np.union1d(self._seen, [rewards, best])
            # A reward of many values measures a distance, and does not tell what a success is.
            self.success_ends = len(self._seen) <= 2 and not (~terminated & (rewards >= best)).any()

    def share(self, success_goes_on: bool) -> bool:
        """Take over what any actor has seen of episodes that go on, and add what this one has."""
        if self._is_learned and success_goes_on:
            self.success_ends = False
        return self._is_learned and not self.success_ends

    def ends(self, achieved: NDArray, desired: NDArray, rewards: NDArray) -> NDArray[np.bool_]:
        """Whether steps with these goals, and so these rewards, end by reaching the goal."""
        if self._ends:
            return self._ends(achieved, desired) != 0
        if not self.success_ends:
            return np.zeros(len(rewards), bool)
        return rewards >= self.rewards(desired, desired)
