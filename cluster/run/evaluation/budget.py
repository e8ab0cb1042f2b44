"""When a run evaluates, and on how many episodes. Costs are counted in steps of training."""

import math
from collections.abc import Callable

from cluster.config.schema import EvalSettings
from cluster.metrics.tracker import Tracker
from learner.protocol import Packet

_SHARE, _CLOSING_SHARE, _CONFIRMING_SHARE = 0.025, 0.02, 0.05  # Of the steps of training
# Close to stop.return the share begins higher, and fades in case the target is out of reach.
_NEAR, _NEAR_SHARE, _NEAR_TRIES = 0.1, 0.25, 4
# So it does from the start where few, dear steps leave the training score far behind the policy.
_EARLY_SHARE, _EARLY_TRIES = 0.15, 6
_OVERHEAD = 500  # Of copying and sending the weights
_LEAST_SPACING = 0.005  # Of the run so far, so that a week's run makes few thousands
_OVERRUN = 4  # An evaluation that costs this many times its estimate is dropped.
_FEWEST, _MOST, _USUAL_LENGTH = 10, 100, 500
# Unless the env is slow, these many steps take seconds at most, and any run may spend them.
_SLOW_STEP_S, _CLOSING_STEPS, _CONFIRMING_STEPS = 1e-3, 5_000, 25_000
_SEARCHED_SHARE = 0.1  # Of those steps, where each is a search
_DEAREST_CLOSING = 0.25  # The share of a run that its one closing episode may cost


class EvaluationBudget:
    def __init__(
        self,
        settings: EvalSettings,
        target: float | None,
        tracker: Tracker,
        max_length: int,
        step_cost: float,
        cores: Callable[[], int] | None,
        searches: bool = False,
    ) -> None:
        """`cores` gives those that training has, on Ray. A serial run must not depend on the
        clock, and goes by the plan's `step_cost`.
        """
        self._settings, self._target, self._tracker = settings, target, tracker
        self._max_length, self._length = max_length, 0.0
        self._first = self._last = tracker.steps, tracker.seconds
        self._step_cost, self._cores = step_cost, cores
        self._free_share = _SEARCHED_SHARE if searches else 1.0
        self._step_s = 0.0  # Of the last evaluation
        self._cost, self._tries, self._near_tries, self._lowest = 0.0, 0, 0, math.inf

    @property
    def _price(self) -> float:
        """The cost of one step of evaluation."""
        (steps, seconds), tracker = self._first, self._tracker
        # Without actors, a step of a slow env outweighs thousands of training's.
        is_timed = self._cores or not (tracker.env_steps or self._is_quick())
        if not (is_timed and (self._step_s or tracker.env_steps)) or tracker.steps == steps:
            return (
                1 / self._step_cost if self._is_quick() else 1.0
            )  # A slow env outweighs the rest.
        step_s = self._step_s or tracker.acting_seconds / tracker.steps
        per_core_second = (tracker.steps - steps) / (tracker.seconds - seconds) / self._core_count()
        return max(1e-3, per_core_second * step_s)

    @property
    def _overhead(self) -> float:
        return _OVERHEAD / self._step_cost

    def is_due(self) -> bool:
        settings, tracker, (steps, seconds) = self._settings, self._tracker, self._last
        if (every := settings.every_steps) and tracker.steps // every > steps // every:
            return True
        if isinstance(settings.every_s, float) and tracker.seconds - seconds >= settings.every_s:
            return True
        # Without actors, no training score says when the target is near.
        is_blind = self._target is not None and not tracker.env_steps and settings.every_s is None
        share = _SHARE if (settings.every_s == "auto" or is_blind) and not every else 0.0
        if share and self._target is not None and self._is_brief():
            share = max(share, _EARLY_SHARE * _EARLY_TRIES / (_EARLY_TRIES + self._tries))
        if self._is_near():
            if not self._near_tries:
                return True
            share = max(_SHARE, _NEAR_SHARE * _NEAR_TRIES / (_NEAR_TRIES + self._near_tries))
        since = tracker.steps - steps
        return (
            share * since >= self._estimate() + self._overhead and since >= _LEAST_SPACING * steps
        )

    def begin(self) -> tuple[int, float]:
        """The episodes of the evaluation that is due, and the steps at which to give them up."""
        settings, most = (
            self._settings,
            _OVERRUN * (self._estimate() + self._overhead) / self._price,
        )
        self._tries, self._near_tries = self._tries + 1, self._near_tries + self._is_near()
        self._last, self._cost = (self._tracker.steps, self._tracker.seconds), 0.0
        is_asked_for = settings.every_steps or isinstance(settings.every_s, float)
        return self._episodes(), math.inf if is_asked_for else most

    def closing(self) -> tuple[int, float]:
        """Likewise for the end of a run, when nothing goes on beside it. It may afford none."""
        if self._settings.episodes != "auto":
            return self._settings.episodes, math.inf
        trained = self._tracker.steps / (self._price * self._core_count())
        free = _CLOSING_STEPS * self._free_share * self._is_quick()
        episodes = min(_MOST, int(max(free, _CLOSING_SHARE * trained) / self._expected_length()))
        most = max(_OVERRUN * free, _DEAREST_CLOSING * trained)
        return max(episodes, int(self._expected_length() <= most)), most

    def confirming(self) -> int:
        if self._settings.episodes != "auto":
            return max(self._settings.episodes, _FEWEST // 2)
        steps = _CONFIRMING_SHARE * self._tracker.steps / self._price
        return self._affordable(max(steps, _CONFIRMING_STEPS * self._free_share * self._is_quick()))

    def spent(self, packet: Packet) -> None:
        if packet.steps:
            busy_s = sum(s for activity, s in packet.seconds.items() if activity != "waiting")
            self._step_s = busy_s / packet.steps
        self._cost += packet.steps * self._price
        if packet.episodes:
            self._length = sum(each.length for each in packet.episodes) / len(packet.episodes)

    def training_starts(self) -> None:
        """At its first update. Neither start-up nor the first random steps are part of its rate."""
        self._first = self._tracker.steps, self._tracker.seconds
        if self._step_cost > 1 and not self._settings.every_steps:
            self._last = self._first

    def _episodes(self) -> int:
        episodes = self._settings.episodes
        return self._affordable(_OVERHEAD) if episodes == "auto" else episodes

    def _affordable(self, steps: float) -> int:
        return min(_MOST, max(_FEWEST, int(steps / self._expected_length())))

    def _estimate(self) -> float:
        return max(self._cost, self._episodes() * self._expected_length() * self._price)

    def _expected_length(self) -> float:
        # Without actors only an evaluation can tell, so the first must not wait for the worst case.
        most = self._max_length if self._tracker.env_steps else min(self._max_length, _USUAL_LENGTH)
        return max(self._length, self._tracker.length_mean or 0) or most

    def _core_count(self) -> int:
        return self._cores() if self._cores else 1

    def _is_brief(self) -> bool:
        steps = self._episodes() * self._expected_length()
        return self._step_cost > 1 and self._is_quick() and steps <= _CLOSING_STEPS

    def _is_quick(self) -> bool:
        if not self._tracker.env_steps:
            return self._step_s <= _SLOW_STEP_S
        return self._tracker.env_seconds <= _SLOW_STEP_S * self._tracker.steps

    def _is_near(self) -> bool:
        """Whether a score has come most of the way from the lowest one seen to the target."""
        scores = [
            s for s in (self._tracker.return_mean, self._tracker.eval_return_mean) if s is not None
        ]
        if self._target is None or not scores:
            return False
        self._lowest = min(self._lowest, *scores)
        return self._target - max(scores) <= _NEAR * max(0, self._target - self._lowest)
