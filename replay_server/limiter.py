"""Keeping samples and inserts in a fixed ratio."""

from dataclasses import dataclass


@dataclass
class Limiter:
    """It only answers yes or no, and to one of its two questions always yes.

    A call that is let through may overshoot by any amount. So no batch size can wedge it, and a
    single thread that both adds and samples can always go on.
    """

    min_size: int  # Inserts before the first sample
    samples_per_insert: float | None
    inserted: int = 0
    sampled: int = 0

    @property
    def _lead(self) -> float:
        """How many inserts have yet to get their share of samples."""
        paid = self.sampled / self.samples_per_insert if self.samples_per_insert else 0
        return self.inserted - self.min_size - paid

    def may_sample(self) -> bool:
        return self._lead >= 0

    def may_insert(self, slack: int) -> bool:
        """Inserts may lead by `slack`, so that both sides can work at once."""
        return self.samples_per_insert is None or self._lead <= slack
