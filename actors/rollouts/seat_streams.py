"""Unrolls for agents that do not all act at every step."""

from typing import Any

import numpy as np

from actors.agent import Agent, Arrays, Ids
from actors.envs.conforming import require_finite
from actors.envs.seats import SeatedEnvs, SeatStep
from actors.networks.normalization import Moments
from actors.policies.base import Policy
from actors.rollouts.lineups import Move, Player
from actors.rollouts.unrolls import Unroll

_FLAGS = "first", "terminated", "truncated", "valid"
_OVERHANG = 3  # In one step of the env, a stream may grow by two, and hold one more observation.


class SeatStreams:
    """It records what one player does in some rows, each of which is a column of its unrolls.

    An agent's step runs from one of its turns to the next, and has all the rewards in between.
    Columns fill at their own pace, and end in steps that are not valid. It stands in for the
    `Unroller` of an actor that has no envs.
    """

    def __init__(self, envs: SeatedEnvs, rows: Ids, length: int) -> None:
        self._envs, self._rows, self._length = envs, rows, length
        self._column_of = np.zeros(envs.acting.size, np.intp)
        self._column_of[rows] = np.arange(len(rows))
        self._at, self._discounted = np.zeros(len(rows), np.intp), np.zeros(len(rows))
        # Whether the step at its place awaits its result, and whether that place is still empty
        self._is_open, self._is_empty = np.zeros(len(rows), bool), np.ones(len(rows), bool)

    def attach(self, player: Player, policy: Policy) -> None:
        """Call it once, before any step."""
        self._player, blank = player, policy.observations.blank(1)
        actions, extras = player.agent.act(self._rows[:1], blank)
        examples = extras | {"observations": blank, "actions": actions, "rewards": np.zeros(1, "f")}
        self._examples = examples | dict.fromkeys(_FLAGS, np.zeros(1, bool))
        self._extras, self._held = list(extras), self._new_arrays()

    @property
    def is_full(self) -> bool:
        return int(self._at.max()) >= self._length

    def acted(self, move: Move) -> None:
        held, columns = self._held, self._column_of[move.rows]
        was_open, at = self._is_open[columns], self._at[columns]
        held["valid"][at, columns] = was_open
        self._at[columns] = at = at + ~self._is_empty[columns]
        new = {"observations": move.observations, "actions": move.actions, "first": ~was_open}
        for name, values in (new | move.extras).items():
            held[name][at, columns] = values
        self._is_open[columns], self._is_empty[columns] = True, False

    def stepped(self, step: SeatStep) -> None:
        """After a step of all envs, and before any is reset."""
        held, (columns,) = self._held, self._is_open.nonzero()
        rows, at = self._rows[columns], self._at[columns]
        held["rewards"][at, columns] += step.rewards.ravel()[rows]
        terminated = step.terminated.ravel()[rows]
        (ended,) = (terminated | step.truncated.ravel()[rows]).nonzero()
        if not len(ended):
            return
        columns, at, terminated = columns[ended], at[ended], terminated[ended]
        held["valid"][at, columns], held["terminated"][at, columns] = True, terminated
        held["truncated"][at, columns] = ~terminated
        self._at[columns], self._is_open[columns], self._is_empty[columns] = (
            at + 1,
            False,
            terminated,
        )
        if len(cut := columns[~terminated]):
            final = self._player.observe(self._envs, self._rows[cut])
            floats = self._player.codecs.observations.floats(final)
            require_finite(floats, "final observation", self._at[cut])
            held["observations"][self._at[cut], cut] = final

    def unroll(self, agent: Agent, length: int) -> Unroll:
        """What has been recorded. Steps that are still open go on in the next."""
        held, self._held = self._held, self._new_arrays()
        taken = np.minimum(self._at, length)
        kept = taken + np.arange(_OVERHANG)[:, None], np.arange(len(taken))
        for name, array in held.items():
            self._held[name][:_OVERHANG] = array[kept]
        self._at -= taken
        extras: dict[str, Any] = {name: held[name][:length] for name in self._extras}
        extras |= {"state": extras.pop("states")[:1]} if "states" in extras else {}
        keys = "actions", "rewards", "terminated", "truncated", "valid"
        seen, first = held["observations"][: length + 1], held["first"][: length + 1]
        steps = {key: held[key][:length] for key in keys}
        return Unroll(
            seen, first, **steps, extras=extras, episodes=[], episode_envs=[], is_padded=True
        )

    def return_moments(self, unroll: Unroll, gamma: float) -> Moments | None:
        sums, self._discounted = unroll.discounted_sums(
            self._discounted, np.where(unroll.valid, gamma, 1.0)
        )
        return Moments.of(sums[unroll.valid]) if unroll.valid.any() else None

    def _new_arrays(self) -> Arrays:
        shape = self._length + _OVERHANG, len(self._rows)
        return {k: np.zeros((*shape, *v.shape[1:]), v.dtype) for k, v in self._examples.items()}
