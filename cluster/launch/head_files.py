"""What troupe keeps on a cluster's head."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cluster.run_folder import RunFolder

_EXPECTED_S = 900.0
HOME = Path.home() / ".troupe"
RUNS, MONITOR = HOME / "runs", HOME / "monitor"


class JobFolder:
    """A run's code and orders. Its name is plain, so that the run's own never reaches a shell."""

    def __init__(self, job_id: str) -> None:
        self.id, self.path = job_id, HOME / "jobs" / job_id
        self.code, self.link = self.path / "code", self.path / "run"
        self.orders, self.exit_status = self.path / "orders.json", self.path / "exit"
        self.expected = self.path / "expected"  # From a submission's first call until `job` runs
        self.submission = self.path / "submission"

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.link.readlink())

    def describe(self) -> dict[str, Any]:
        run = self.run
        state = run.read_status()["state"] if run.status.exists() else "not started"
        is_expected = False
        with suppress(FileNotFoundError):
            is_expected = time.time() - self.expected.stat().st_mtime < _EXPECTED_S
        if state != "running" and (
            self.is_supervised() or (is_expected and self.submission.exists())
        ):
            state = "starting"
        is_live, holds_work = state in ("starting", "running"), self.holds_work()
        return {
            "id": self.id,
            "name": run.path.name,
            "state": state,
            "is_live": is_live,
            "holds_work": holds_work,
            "is_safe": not (is_live or is_expected) and (run.copied.exists() or not holds_work),
            "stamp": run.status.stat().st_mtime_ns if run.status.exists() else 0,
        }

    def holds_work(self) -> bool:
        """Without orders, its checkpoints are from an upload that was cut off."""
        return self.orders.exists() and self.run.has_checkpoint()

    def is_supervised(self) -> bool:
        """Whether `job` is training here, or about to."""
        return RunFolder(self.path).is_live()


def all_jobs() -> list[JobFolder]:
    jobs = (JobFolder(path.parent.name) for path in HOME.glob("jobs/*/run"))
    return sorted((job for job in jobs if job.link.is_dir()), key=lambda job: job.run.path.name)
