"""Keeping the policy as it was when the score was highest."""

from contextlib import suppress
from pathlib import Path

from actors.errors import InputError
from actors.policies.base import Policy
from cluster.metrics.tracker import Tracker
from learner import checkpoints
from learner.checkpoints import Checkpoint, State


class Best:
    def __init__(self, path: Path, policy: Policy, tracker: Tracker) -> None:
        self._policy, self._tracker = policy, tracker
        self._score: float | None = None
        self._unsaved: Checkpoint | None = None
        with suppress(InputError):  # There is none yet, or it is damaged.
            self._score = checkpoints.load(path).run["score"]

    def consider(self) -> None:
        """A score counts only once it covers its full number of episodes."""
        score = self._tracker.full_score
        if score is not None and (self._score is None or score >= self._score):
            self._hold(score, {k: v.clone() for k, v in self._policy.weights_to_keep().items()})

    def take_unsaved(self, newest: Checkpoint) -> Checkpoint | None:
        if self._score is None:  # Until there is a score, the newest is the best guess.
            self._hold(None, newest.weights)
        unsaved, self._unsaved = self._unsaved, None
        return unsaved

    def _hold(self, score: float | None, weights: State) -> None:
        self._score, run = score, {"score": score, "env_steps": self._tracker.env_steps}
        self._unsaved = Checkpoint(self._policy.spec, weights, {}, run)
