"""Hindsight experience replay (Andrychowicz et al. 2017): steps, with the goals they led to."""

from collections import defaultdict

import numpy as np

from actors.agent import Arrays
from actors.rollouts.goal_rewards import GoalRules
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import Items
from actors.spaces.goals import GoalCodec

_LONGEST = 1000  # An episode is relabelled in pieces of about this many steps, to bound memory.


class HindsightWriter:
    """It holds each episode until its end, and then writes copies in `NStepWriter`'s layout."""

    def __init__(
        self,
        goals: GoalCodec,
        rules: GoalRules,
        n_step: int,
        future_goals: int | None,
        clips_rewards: bool,
        rng: np.random.Generator,
    ) -> None:
        """Without `future_goals` for each step, it gets the episode's final one."""
        self._goals, self.rules, self._n_step, self._rng = goals, rules, n_step, rng
        self._future_goals, self._limit = future_goals, 1.0 if clips_rewards else np.inf
        self._pieces: defaultdict[int, list[Arrays]] = defaultdict(list)

    def items(self, unroll: Unroll) -> Items | None:
        seen, ended, copies = unroll.observations, unroll.terminated | unroll.truncated, []
        steps = unroll.steps() | {"before": seen[:-1], "frames": seen[1:]}
        for env in range(seen.shape[1]):
            played, pieces = unroll.valid[:, env].nonzero()[0], self._pieces[env]
            for rows in np.split(played, ended[played, env].nonzero()[0] + 1):
                if not len(rows):
                    continue
                pieces.append({name: array[rows, env] for name, array in steps.items()})
                if ended[rows[-1], env] or len(pieces) * len(ended) >= _LONGEST:
                    copies.append(self._relabel(_joined(pieces)))
                    pieces.clear()
        if not copies:
            return None
        windows, window = _joined(copies), 1 + self._n_step
        stream = {name: array.reshape(1, -1, *array.shape[2:]) for name, array in windows.items()}
        keep = np.arange(windows["valid"].size - self._n_step) % window == 0
        return Items(stream, window, None, keep[None], steps=0)

    def _relabel(self, episode: Arrays) -> Arrays:
        """Windows [copies, 1 + n, ...]: a step's observation, and then its n steps."""
        goals, rules, length = self._goals, self.rules, len(episode["valid"])
        starts = np.arange(length).repeat(self._future_goals or 1)
        reached = self._rng.integers(
            starts if self._future_goals else length - 1, length, len(starts)
        )
        rows = (starts[:, None] + np.arange(-1, self._n_step)).clip(0, length - 1)
        windows = {name: array[rows] for name, array in episode.items() if name != "before"}
        windows["frames"][:, 0] = episode["before"][starts]
        goals.relabel(windows["frames"], episode["frames"][reached, None])

        achieved, desired = goals.achieved(episode["frames"]), goals.desired(episode["before"])
        rules.watch(achieved, desired, episode["terminated"])
        real = rules.rewards(achieved, desired)
        # What the env did for reasons other than the goal, such as charging for an action, stands.
        extra_rewards = episode["rewards"] - real.clip(-self._limit, self._limit)
        failed = episode["terminated"] & ~rules.ends(achieved, desired, real)

        steps = rows[:, 1:]
        pairs = achieved[steps.ravel()], achieved[reached.repeat(self._n_step)]
        rewards = rules.rewards(*pairs)
        windows["terminated"][:, 1:] = failed[steps] | rules.ends(*pairs, rewards).reshape(
            steps.shape
        )
        windows["truncated"][:, 1:] = steps == length - 1
        rewards = rewards.clip(-self._limit, self._limit).reshape(steps.shape)
        windows["rewards"][:, 1:] = rewards + extra_rewards[steps]
        return windows


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
