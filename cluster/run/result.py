"""What a run that has ended gives its caller."""

from dataclasses import dataclass
from pathlib import Path

from cluster.metrics.tracker import Snapshot
from cluster.run_folder import RunFolder, read_lines


@dataclass(frozen=True)
class Run:
    """A run that has reached one of its limits."""

    path: Path
    stopped_by: str  # The limit's key, such as "stop.return"; "callback"; or "troupe stop"
    metrics: Snapshot  # As in the last lines of metrics.jsonl
    evaluation: Snapshot | None = None  # The last line of evaluations.jsonl

    @property
    def score(self) -> float | None:
        """The mean return of the last evaluation, or without any, that of training episodes."""
        return self.evaluation["mean"] if self.evaluation else self.metrics["return_mean"]

    def history(self) -> list[Snapshot]:
        """The lines of metrics.jsonl."""
        return read_lines(RunFolder(self.path).metrics)

    def evaluations(self) -> list[Snapshot]:
        """The lines of evaluations.jsonl."""
        return read_lines(RunFolder(self.path).evaluations)
