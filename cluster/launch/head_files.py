"""What troupe keeps on a cluster's head."""

from pathlib import Path
from typing import Any

from cluster.run_folder import RunFolder

HOME = Path.home() / ".troupe"
RUNS, MONITOR = HOME / "runs", HOME / "monitor"


class JobFolder:
    """A run's code and orders. Its name is plain, so that the run's own never reaches a shell."""

    def __init__(self, job_id: str) -> None:
        self.id, self.path = job_id, HOME / "jobs" / job_id
        self.code, self.link = self.path / "code", self.path / "run"
        self.orders, self.exit_status = self.path / "orders.json", self.path / "exit"

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.link.readlink())

    def describe(self) -> dict[str, Any]:
        run = self.run
        state = run.read_status()["state"] if run.status.exists() else "not started"
        if state != "running" and self.is_supervised():
            state = "starting"
        return {
            "id": self.id,
            "name": run.path.name,
            "state": state,
            "is_live": state in ("starting", "running"),
            "is_safe": state not in ("starting", "running")
            and (run.copied.exists() or not run.has_checkpoint()),
            "stamp": run.status.stat().st_mtime_ns if run.status.exists() else 0,
        }

    def is_supervised(self) -> bool:
        """Whether `job` is training here, or about to."""
        return RunFolder(self.path).is_live()


def all_jobs() -> list[JobFolder]:
    jobs = (JobFolder(path.parent.name) for path in HOME.glob("jobs/*/run"))
    return sorted((job for job in jobs if job.link.is_dir()), key=lambda job: job.run.path.name)
