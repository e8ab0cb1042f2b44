"""Keeping a run's learners together. This process is the first, and leads the others.

Any number of them make the same update, so training goes on while lost ones are replaced.
"""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import torch

from actors.errors import RunError
from cluster.config.schema import LearnerSettings
from cluster.metrics.tracker import Tracker
from cluster.pool.followers import FollowerHandle, Followers
from cluster.pool.protocol import Failure
from learner.checkpoints import detached
from learner.group import Group, LostLearner
from learner.protocol import Abandoned, Metrics
from learner.training.collectives import TorchCollectives

_REVIEW_S, _STRAGGLER_S, _START_TIMEOUT_S = 0.1, 15.0, 600.0
_FAILURES_IN_A_ROW = 3
log = logging.getLogger("troupe")


class Team:
    def __init__(
        self,
        learner: Any,
        followers: Followers,
        settings: LearnerSettings,
        tracker: Tracker,
        should_stop: Callable[[], bool],
    ) -> None:
        """`learner` is a BatchLearner."""
        self._learner, self._followers, self._settings = learner, followers, settings
        self._tracker, self._should_stop = tracker, should_stop
        self._collectives: TorchCollectives | None = None
        self._failures, self._needs_all, self._reviewed_at = 0, True, 0.0
        self._start_followers()

    def assemble(self) -> None:
        """Wait until all have joined, or the run is to stop."""
        while self._needs_all and not self._should_stop():
            self.update()
            time.sleep(_REVIEW_S / 4)

    def update(self) -> Metrics | None:
        """The learner's, made together with the others."""
        try:
            is_short = self._group.size < self._settings.count
            if is_short and time.monotonic() - self._reviewed_at >= _REVIEW_S:
                self._review()
            if is_short and self._needs_all:
                return None
            with self._group.entered():
                metrics = self._learner.update()
        except LostLearner as error:
            self._replace_followers(str(error))
        except torch.OutOfMemoryError:
            if not is_short:
                raise
            self._needs_all = True
            self._replace_followers("The batch does not fit in the GPUs that are left.")
        except Abandoned:
            pass
        else:
            self._failures *= metrics is None or self._group.size == 1
            return metrics
        return None

    def close(self) -> None:
        for handle in self._handles:
            handle.end()
        self._leave_group()

    def _start_followers(self) -> None:
        self._handles = [self._followers.start(n) for n in range(1, self._settings.count)]
        self._members: list[FollowerHandle] = []
        self._group, self._started_at = Group(), time.monotonic()
        self._tracker.learners = 1

    def _review(self) -> None:
        """Take in those that have become ready."""
        self._reviewed_at = now = time.monotonic()
        self._require_no_failure()
        ready = [each for each in self._handles if each in self._members or each.outcome() is True]
        missing, waited_s = len(self._handles) - len(ready), now - self._started_at
        if missing:
            self._followers.report_wait(missing)
        may_be_short = not self._needs_all and waited_s > _STRAGGLER_S
        if len(ready) > len(self._members) and (not missing or may_be_short):
            self._form_group(ready)
        elif missing and waited_s > _START_TIMEOUT_S:  # In case one hangs as it starts
            for number, handle in enumerate(self._handles):
                if handle not in ready:
                    handle.end()
                    self._handles[number] = self._followers.start(number + 1)
            self._started_at = now

    def _form_group(self, members: list[FollowerHandle]) -> None:
        self._leave_group()
        learner, followers, size = self._learner, self._followers, len(members) + 1
        name = uuid.uuid4().hex
        weights, rest = detached(learner.policy.state_dict()), detached(learner.state_dict())
        for rank, member in enumerate(members, 1):
            member.call("join", name, rank, size, weights, rest)
        device = learner.policy.flat.device
        self._collectives = TorchCollectives(device, self._settings.timeout_s, self._check)
        self._collectives.connect(followers.rendezvous, name, 0, size, followers.host)
        self._members, self._group = members, Group(0, size, self._collectives)
        self._group.relay, self._tracker.learners = self._announce, size
        if self._tracker.learner_restarts:
            log.info("%d of %d learners are at work again.", size, self._settings.count)
        self._needs_all = False

    def _announce(self, plans: Sequence[Any]) -> Any:
        for member, plan in zip(self._members, plans[1:], strict=True):
            member.call("update", plan)
        return plans[0]

    def _check(self) -> None:
        if self._should_stop():
            raise Abandoned
        self._require_no_failure()

    def _require_no_failure(self) -> None:
        if cause := self._failure():
            raise LostLearner(cause)

    def _failure(self) -> str | None:
        """The others fail too when one is lost, and what they say is of less use."""
        outcomes = [each.outcome() for each in self._handles]
        causes = [each.cause.strip() for each in outcomes if isinstance(each, Failure)]
        return min(causes, key=lambda cause: LostLearner.__name__ in cause, default=None)

    def _replace_followers(self, cause: str) -> None:
        """All of them, since any may be stuck in a sum with the one that is lost."""
        cause, self._failures = self._failure() or cause, self._failures + 1
        if self._failures > _FAILURES_IN_A_ROW:
            raise RunError(
                f"The learners failed {self._failures} times in a row, with no update in between. "
                f"Resume with learner.count=1 to do without them. The last time:\n{cause}"
            )
        log.warning("A learner is being replaced, and the update in flight is lost:\n%s", cause)
        self.close()
        self._learner.drop_gradients()
        self._tracker.learner_restarts += 1
        self._start_followers()

    def _leave_group(self) -> None:
        if self._collectives:
            self._collectives.close()
        self._collectives = None
