"""What only shows across the steps and instances of an env, and is worth one warning."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from actors.envs.conforming import numbers
from actors.settings import EnvSettings

# Comparing an observation with its bounds costs more than many envs' steps.
_LOOK_AT_FIRST, _LOOK_AT_EVERY = 128, 101
_ENOUGH_SAMPLES, _FEWEST_LEVELS, _LARGE = 64, 8, 100.0
log = logging.getLogger("troupe")


def _boxes(space: spaces.Space, value: Any, name: str) -> Iterator[tuple[str, spaces.Box, NDArray]]:
    if isinstance(space, spaces.Box):
        yield name, space, value.reshape(-1, *space.shape)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _boxes(part, value[key], f"{name}[{key!r}]")


def _flat(info: Mapping[Any, Any], prefix: str = "", depth: int = 8) -> Iterator[tuple[str, Any]]:
    for key, value in info.items():
        if isinstance(value, Mapping) and depth:
            yield from _flat(value, f"{prefix}{key}.", depth - 1)
        else:
            yield f"{prefix}{key}", value


class EnvWatch:
    """All of a run's envs in one process share it."""

    def __init__(self, settings: EnvSettings) -> None:
        self.name, self.info_keys = settings.id, settings.info_keys
        # "unexpected" means that `auto` has found none, so that one would go unheeded.
        self.masks: bool | Literal["auto", "unexpected"] = settings.action_mask
        self.warnings: dict[str, str] = {}  # By topic
        self.open_envs: set[int] = set()
        self._calls, self._ranges = 0, dict[str, tuple[int, NDArray, NDArray]]()

    def look(self, space: spaces.Space, observations: Any) -> None:
        """Now and then, see whether one observation, or a batch, suits its space and float32."""
        self._calls += 1
        if self._calls > _LOOK_AT_FIRST and self._calls % _LOOK_AT_EVERY:
            return
        for name, box, values in _boxes(space, observations, "observation"):
            # Many envs overshoot their bounds a little, which does a network no harm.
            if (outside := (values < box.low - 1e-5) | (values > box.high + 1e-5)).any():
                self._warn(
                    "bounds",
                    f"the {name} holds {values[outside][0]:g}, outside {box}. Correct the value, "
                    "or the env's observation_space.",
                )
            if not np.can_cast(values.dtype, np.float32):
                self._check_resolution(name, values.astype(np.float64))

    def final_info(self, info: Mapping[Any, Any]) -> dict[str, float] | None:
        """The numbers under `env.info_keys` in the info of an episode's last step."""
        if not self.info_keys:
            return None
        flat, chosen = dict(_flat(info)), {}
        for key in self.info_keys:
            if flat.get(key) is None:
                found = ", ".join(sorted(flat)) or "nothing"
                self._warn(
                    f"info {key}",
                    f"env.info_keys has {key!r}, but an episode's last info has no such number. "
                    f"It has: {found}.",
                )
            elif math.isfinite(value := float(numbers(flat[key], f"info[{key!r}]"))):
                chosen[key] = value
        return chosen

    def _check_resolution(self, name: str, values: NDArray) -> None:
        count, low, high = self._ranges.get(name, (0, values[0], values[0]))
        low, high = np.fmin(low, values.min(axis=0)), np.fmax(high, values.max(axis=0))
        self._ranges[name] = count + len(values), low, high
        if count < _ENOUGH_SAMPLES:
            return
        size, spread = np.abs(high), high - low
        varies = (size > _LARGE) & (spread > 1e-13 * size)
        if (lost := varies & (spread < _FEWEST_LEVELS * np.finfo(np.float32).eps * size)).any():
            at = tuple(np.argwhere(lost)[0].tolist())
            self._warn(
                f"resolution {name}",
                f"the feature {name}{list(at) or ''} is about {high[at]:g} and varies by only "
                f"{spread[at]:.3g}, which the network's float32 cannot resolve. Subtract that "
                "offset in the env.",
            )

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self.warnings:
            self.warnings[topic] = f"{self.name}: {text}"
            log.warning("%s", self.warnings[topic])
