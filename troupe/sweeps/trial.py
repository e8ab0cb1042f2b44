"""One run of a sweep."""

import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from actors.envs.lookup import Factory
from actors.errors import InputError, RunError
from cluster.config.schema import StopSettings
from cluster.config.validation import Tree
from cluster.run.training import Run
from cluster.run_folder import RunFolder
from troupe import api

type Outcome = Run | str  # The run, or why it failed


@dataclass(frozen=True)
class Trial:
    home: Path  # The sweep's folder
    point: str
    seed: int
    settings: Tree
    env: Factory | None
    port: int | None = None  # metrics.port, if the experiment fixes it

    @property
    def name(self) -> str:
        return f"{self.point}-seed={self.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.home / self.name)

    def train(self, slot: int = 0) -> Outcome:
        """Start or resume it. No two live runs have the same `slot`."""
        folder = self.folder
        own = {"seed": self.seed, "out": folder.path}
        own |= {"metrics.port": self.port + slot} if self.port else {}
        try:
            # Not from the mirror alone, since only this folder's settings have been compared.
            run = api.train(self.settings, own, env=self.env, or_resume=folder.config.exists())
        except (InputError, RunError) as error:
            return str(error)
        except Exception:
            return traceback.format_exc().strip()
        if _is_untrained(run):
            return f"{run.stopped_by} ended the run before its first update."
        return run

    def finished(self, stop: StopSettings) -> Run | None:
        """The run, if an earlier command has brought it to its end."""
        with suppress(InputError, LookupError):
            status, metrics = self.folder.read_status(), self.folder.recent_metrics()[-1]
            if status["state"] != "finished":
                return None
            limit = "stop.return"
            if stop.steps and metrics["env_steps"] >= stop.steps:
                limit = "stop.steps"
            elif stop.seconds and metrics["seconds"] >= stop.seconds:
                limit = "stop.seconds"
            run = Run(self.folder.path, status.get("stopped_by", limit), metrics)
            return None if _is_untrained(run) else run
        return None


def _is_untrained(run: Run) -> bool:
    """Such a run fails at first, but passes for finished once it is resumed."""
    return not run.metrics["updates"] and run.stopped_by in ("stop.steps", "stop.seconds")
