"""The one boundary between a user's env and troupe. All that crosses it is copied and checked."""

import reprlib
import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from actors.envs.conforming import Misfit, copied, flags, numbers, observation_reader
from actors.envs.lookup import PORT_TO_GYMNASIUM
from actors.envs.watch import EnvWatch
from actors.errors import InputError
from actors.spaces.actions import ActionCodec
from actors.spaces.descriptions import describe_actions, describe_observations
from actors.spaces.observations import MASK_KEY

type Info = dict[str, Any]


class Copying(gym.ObservationWrapper):
    """It goes below each wrapper, which may keep observations that the env later rewrites."""

    def observation(self, observation: Any) -> Any:
        return copied(observation)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


class Boundary(Copying):
    """Gives observations in their space's shape, a float, two bools, and an info of its own.

    Wherever the env keeps its action mask outside the observation, the info has it.
    """

    def __init__(self, env: gym.Env, watch: EnvWatch) -> None:
        super().__init__(env)
        self._watch, self._space = watch, env.observation_space
        describe_observations(self._space)  # Refuses what cannot be read.
        self._read, self._actions = observation_reader(self._space), None
        self.holds_mask = isinstance(self._space, spaces.Dict) and MASK_KEY in self._space.spaces
        if not isinstance(env.action_space, gym.spaces.Box):
            self._actions = ActionCodec(describe_actions(env.action_space))
        # The convention of sb3-contrib
        method = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")
        self._ask_for_mask = method if callable(method) else None
        watch.open_envs.add(key := id(env.unwrapped))
        weakref.finalize(env.unwrapped, watch.open_envs.discard, key)  # An id may be used again.

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        try:
            result = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            raise self._old_api(str(error)) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._old_api(f"reset returned {reprlib.repr(result)}")
        try:
            observation, info = self._read(result[0], ()), dict(result[1])
            self._watch.look(self._space, observation)
            self._settle_mask(observation, info, is_first=True, is_last=False)
        except Misfit as misfit:
            raise InputError(f"{self._watch.name}, in reset: {misfit}") from None
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        try:
            result = self.env.step(action.copy() if type(action) is np.ndarray else action)
        except ValueError as error:  # Wrappers unpack the result too.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise self._old_api("step returned four values") from error
        try:
            observation, reward, terminated, truncated, info = result
        except TypeError, ValueError:
            is_old = isinstance(result, tuple) and len(result) == 4
            found = "four values" if is_old else reprlib.repr(result)
            raise self._old_api(f"step returned {found}") from None
        watch = self._watch
        try:
            observation = self._read(observation, ())
            reward = float(reward if isinstance(reward, _NUMBER) else numbers(reward, "reward"))
            if type(terminated) is not bool:
                terminated = _flag(terminated, "terminated")
            if type(truncated) is not bool:
                truncated = _flag(truncated, "truncated")
            info = info.copy() if type(info) is dict else _as_dict(info)
            watch.look(self._space, observation)
            if terminated or truncated:
                info = copied(info)
                watch.final_info(info)
            if watch.masks is True or watch.masks == "auto" or MASK_KEY in info:
                self._settle_mask(observation, info, False, terminated or truncated)
        except Misfit as misfit:
            raise InputError(f"{watch.name}, in step: {misfit}") from None
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._watch.open_envs.discard(id(self.unwrapped))
        self.env.close()

    def _settle_mask(self, observation: Any, info: Info, is_first: bool, is_last: bool) -> None:
        expected, actions = self._watch.masks, self._actions
        if expected is False or actions is None:
            return
        mask = observation[MASK_KEY] if self.holds_mask else info.get(MASK_KEY)
        if mask is None and self._ask_for_mask and not is_last:
            mask = self._ask_for_mask()
        if mask is None and (is_last or expected is not True):
            return
        if expected == "unexpected":
            raise Misfit(
                "the info has an action_mask, but that of the first step had none. Give one on "
                "every step, or set env.action_mask=false to ignore it."
            )
        if mask is None and is_first:  # Many envs forbid nothing before the first move.
            mask = np.ones(actions.mask_size, bool)
        if not actions.is_mask(mask, self.holds_mask, may_be_empty=is_last):
            raise Misfit(
                f"the action_mask is {reprlib.repr(mask)}. Until the episode ends, every step "
                f"needs one with {actions.mask_size} entries, each true or false, that allows "
                "some action. Correct it, or set env.action_mask=false."
            )
        if not self.holds_mask:
            info[MASK_KEY] = copied(mask)

    def _old_api(self, cause: str) -> InputError:
        return InputError(f"{self._watch.name} uses the old Gym API: {cause}. {PORT_TO_GYMNASIUM}")


_NUMBER = (float, int, np.floating, np.integer)


def _flag(value: Any, field: str) -> bool:
    return bool(value if type(value) is np.bool_ else flags(value, field))


def _as_dict(info: Any) -> Info:
    if not isinstance(info, Mapping | None):
        raise Misfit(f"the info is {reprlib.repr(info)}. Make it a dict.")
    return dict(info or {})
