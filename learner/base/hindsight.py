"""The settings of hindsight experience replay, for algorithms that store n-step transitions."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from actors import plugins
from actors.envs.probe import EnvFacts
from actors.envs.vec_env import VecEnv
from actors.errors import InputError
from actors.rollouts.goal_rewards import GoalRules
from actors.rollouts.hindsight import HindsightWriter
from actors.settings import Auto, Count, Name
from actors.spaces.goals import GoalCodec
from actors.spaces.observations import ObservationCodec
from learner.base.settings import OffPolicySettings


class Hindsight(OffPolicySettings):
    her: bool | Auto = "auto"
    her_reward: Name | None = None
    her_strategy: Literal["future", "final"] = "future"
    her_goals: Annotated[Count, Field(le=64)] = 4
    her_success_ends: bool | Auto = "auto"

    @property
    def relabels(self) -> bool:
        return self.her_reward is not None if self.her == "auto" else self.her

    def unused_keys(self) -> dict[str, str]:
        unused = {} if self.her_strategy == "future" else {"her_goals": "her_strategy=future"}
        keys = (
            () if self.relabels else ("her_reward", "her_strategy", "her_goals", "her_success_ends")
        )
        return super().unused_keys() | unused | dict.fromkeys(keys, "algorithm.her=true")

    def references(self) -> list[str]:
        return [self.her_reward] if self.her_reward else []

    def check_env(self, facts: EnvFacts) -> None:
        if not self.relabels:
            return
        GoalCodec(ObservationCodec(facts.observations))
        if facts.source.settings.frame_stack > 1:
            raise InputError(
                "algorithm.her cannot relabel stacks of goals. Remove env.frame_stack."
            )
        if not (self._named_reward() or facts.computes_rewards):
            raise _no_reward(facts.source.settings.id)

    def writer(self, envs: VecEnv, seen: NDArray, rng: np.random.Generator) -> HindsightWriter:
        """The reward function is tried on the observations `seen`, so that it fails at once."""
        env = envs.source.settings
        if not (reward := self._named_reward() or envs.method("compute_reward")):
            raise _no_reward(f"the vector env of {env.id}")
        ends = None if self.her_success_ends == "auto" else self.her_success_ends
        rules = GoalRules(reward, envs.method("compute_terminated"), ends)
        future_goals = self.her_goals if self.her_strategy == "future" else None
        goals = GoalCodec(envs.codecs.observations)
        rules.rewards(goals.achieved(seen), goals.desired(seen))
        return HindsightWriter(
            goals, rules, self.n_step, future_goals, env.clip_rewards is True, rng
        )

    def _named_reward(self) -> Any:
        name, kind = self.her_reward, Callable
        if name and ":" not in name:
            raise InputError(f"algorithm.her_reward is {name!r}, but should be module:function.")
        return name and plugins.find(name, "algorithm.her_reward", kind, "function")  # type: ignore[arg-type]


def _no_reward(env: str) -> InputError:
    return InputError(
        f"algorithm.her needs the reward for another goal, and {env} has no compute_reward, or a "
        "wrapper changes its rewards. Set algorithm.her_reward to a module:function of "
        "(achieved_goal, desired_goal, info) that gives the rewards as training sees them."
    )
