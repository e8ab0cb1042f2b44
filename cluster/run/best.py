"""Keeping the policy as it was when the score was highest."""

from contextlib import suppress
from pathlib import Path

from actors.errors import InputError
from learner import checkpoints
from learner.checkpoints import Checkpoint


class Best:
    def __init__(self, path: Path) -> None:
        self._score: float | None = None
        self._unsaved: Checkpoint | None = None
        with suppress(InputError):  # There is none yet, or it is damaged.
            self._score = checkpoints.load(path).run["score"]

    def is_beaten_by(self, score: float) -> bool:
        return self._score is None or score >= self._score

    def hold(self, policy: Checkpoint) -> None:
        self._score, self._unsaved = policy.run["score"], policy

    def take_unsaved(self, newest: Checkpoint) -> Checkpoint | None:
        if self._score is None:  # Until there is a score, the newest is the best guess.
            run = {key: newest.run[key] for key in ("env_steps", "mode")} | {"score": None}
            self.hold(Checkpoint(newest.spec, newest.weights, {}, run))
        unsaved, self._unsaved = self._unsaved, None
        return unsaved
