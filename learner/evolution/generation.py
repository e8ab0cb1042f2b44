"""Sharing a generation's trials out among actors, so that no slow or dead one can stall it.

Late work is never cut off, which would favour members whose episodes end early. An idle actor
plays the same trials from the same seeds instead, and the first answer counts.
"""

from collections.abc import Callable

_PATIENCE, _MIN_PATIENCE_S = 2.0, 0.25


class Generation[AnswerT]:
    def __init__(self, parts: int, typical_s: float, clock: Callable[[], float]) -> None:
        """`typical_s` is how long a part is expected to take, until one has been answered."""
        self.parts, self.typical_s, self._clock = parts, typical_s, clock
        self.answers: dict[int, AnswerT] = {}
        self._waiting = list(range(parts))
        self._issued_at: dict[int, float] = {}  # Of parts being played, longest ago first
        self._answered_at = clock()

    @property
    def is_complete(self) -> bool:
        return len(self.answers) == self.parts

    def issue(self) -> int | None:
        """The part for an idle actor: one that nobody has, or else one that is overdue."""
        now = self._clock()
        if self._waiting:
            part = self._waiting.pop(0)
        elif not self._issued_at:
            return None
        else:
            part, issued_at = next(iter(self._issued_at.items()))
            quiet_s = now - max(issued_at, self._answered_at)
            if quiet_s < _PATIENCE * self.typical_s + _MIN_PATIENCE_S:
                return None
            del self._issued_at[part]
        self._issued_at[part] = now
        return part

    def give_back(self, part: int) -> None:
        """The actor that had this part will not answer."""
        if self._issued_at.pop(part, None) is not None:
            self._waiting.append(part)

    def answer(self, part: int, answer: AnswerT, took_s: float) -> bool:
        """False if the part has been answered already."""
        if part in self.answers:
            return False
        self.answers[part] = answer
        self._issued_at.pop(part, None)
        if part in self._waiting:
            self._waiting.remove(part)
        self._answered_at, self.typical_s = self._clock(), took_s
        return True
