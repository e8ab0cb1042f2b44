"""One run of a sweep."""

import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from actors.envs.lookup import Factory
from actors.errors import InputError, RunError
from cluster.config.schema import StopSettings
from cluster.config.validation import Tree
from cluster.run.result import Run
from cluster.run_folder import RunFolder, read_lines, steps_of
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
        folder = self.folder
        with suppress(InputError, LookupError):
            if folder.read_status()["state"] == "finished":
                metrics = folder.recent_metrics()[-1]
                is_scored = metrics.get("eval_return_mean") is not None
                evaluations = read_lines(folder.evaluations) if is_scored else []
                run = Run(folder.path, "", metrics, evaluations[-1] if evaluations else None)
                run = replace(run, stopped_by=_limit_reached(run, stop))
                return None if _is_untrained(run) else run
        return None


def _limit_reached(run: Run, stop: StopSettings) -> str:
    reached = {
        "stop.return": (run.score, stop.score),
        "stop.updates": (run.metrics["updates"], stop.updates),
        "stop.steps": (steps_of(run.metrics), stop.steps),
        "stop.seconds": (run.metrics["seconds"], stop.seconds),
    }
    for key, (value, limit) in reached.items():
        if value is not None and limit is not None and value >= limit:
            return key
    return "callback"


def _is_untrained(run: Run) -> bool:
    """Such a run fails at first, but passes for finished once it is resumed."""
    return not run.metrics["updates"] and run.stopped_by in ("stop.steps", "stop.seconds")
