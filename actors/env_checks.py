"""Holding an env to Gymnasium's interface and to its own spaces, and saying where it strays."""

import logging
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.actions import ActionCodec
from actors.env_lookup import PORT_TO_GYMNASIUM
from actors.errors import InputError, RunError
from actors.observations import MASK_KEY
from actors.spaces import misfit

log = logging.getLogger("troupe")


def require_finite(values: NDArray, field: str, steps: NDArray) -> None:
    """Refuse values [B, ...] with a NaN or an infinity. `steps` [B] count within the episode."""
    if not np.isfinite(values).all():
        first = tuple(np.argwhere(~np.isfinite(values))[0])
        raise RunError(
            f"The env gave {values[first]} in its {field} on step {steps[first[0]]} of an "
            "episode. Make it return finite numbers."
        )


class EnvChecks:
    def __init__(self, name: str, space: gym.Space) -> None:
        self.has_warned = False
        self._name, self._space = name, space
        self.holds_mask = isinstance(space, gym.spaces.Dict) and MASK_KEY in space.spaces

    def reset(self, env: gym.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
        try:
            result = env.reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            raise self._old_api(str(error)) from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._old_api(f"reset returned {reprlib.repr(result)}")
        return result

    def step(self, env: gym.Env, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = env.step(action)
        except ValueError as error:  # Wrappers unpack the result too.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise self._old_api("step returned four values") from error
        return observation, reward, terminated, truncated, info

    def observation(self, observation: Any) -> None:
        """Many envs overshoot their bounds a little. Networks do not mind, so that only warns."""
        if not (cause := misfit(self._space, observation, bounds=not self.has_warned)):
            return
        message = f"{self._name}: {cause}. Correct the value, or the env's observation_space."
        if misfit(self._space, observation, bounds=False):
            raise InputError(message)
        self.has_warned = True
        log.warning("%s", message)

    def numbers(self, values: Sequence[Any], name: str) -> NDArray:
        with suppress(TypeError, ValueError):
            return np.array(values, float).reshape(len(values))
        numbers = np.empty(len(values))  # Some envs give an array of one number at times.
        for i, value in enumerate(values):
            try:
                numbers[i] = np.asarray(value, float).item()
            except (TypeError, ValueError):
                raise InputError(
                    f"{self._name}: its {name} is {value!r}. Make it one number."
                ) from None
        return numbers

    def masks(
        self,
        actions: ActionCodec,
        observations: Sequence[Any],
        infos: Sequence[dict[str, Any]],
        ended: NDArray | bool,
    ) -> NDArray:
        """The masks that came with these observations. A final one needs none."""
        given = [each.get(MASK_KEY) for each in (observations if self.holds_mask else infos)]
        none = np.zeros(actions.mask_size)
        try:
            filled = [none if mask is None else mask for mask in given]
            masks, is_stuck = actions.read_masks(filled, may_be_stacked=self.holds_mask)
            faults = (is_stuck & ~np.asarray(ended)).nonzero()[0].tolist()
        except (TypeError, ValueError):
            faults = [0]
        if faults:
            raise InputError(
                f"{self._name}: the action_mask is {reprlib.repr(given[faults[0]])}. Until the "
                f"episode ends, every step needs one with {actions.mask_size} entries that allows "
                "some action. Correct it, or set env.action_mask=false."
            )
        masks[is_stuck] = 1
        return masks

    def _old_api(self, cause: str) -> InputError:
        return InputError(f"{self._name} uses the old Gym API: {cause}. {PORT_TO_GYMNASIUM}")
