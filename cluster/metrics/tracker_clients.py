"""What each experiment tracker's library is told. These calls may block, and may raise."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol, TypedDict
from urllib.parse import unquote


class Point(TypedDict):
    step: int
    time: float
    metrics: dict[str, float]


class Client(Protocol):
    def write(self, points: list[Point]) -> None: ...

    def close(self, state: str) -> None: ...


class WandbClient:
    def __init__(self, folder: str, run_id: str, config: dict[str, Any]) -> None:
        defaults = {"PROJECT": "troupe", "NAME": Path(folder).name, "DIR": folder}
        for key, value in (defaults | {"SAVE_CODE": "false"}).items():
            os.environ.setdefault(f"WANDB_{key}", value)
        import wandb

        # These would upload files, or describe this process and not the run.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            disable_job_creation=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(id=run_id, resume="allow", settings=settings)
        self._run.config.update(config, allow_val_change=True)
        # W&B drops a point whose own step goes back, as that of a resume may.
        self._run.define_metric("*", step_metric="rollout/env_steps")

    def write(self, points: list[Point]) -> None:
        for point in points:
            self._run.log(point["metrics"] | {"_timestamp": point["time"]})

    def close(self, state: str) -> None:
        self._run.summary["state"] = state
        self._run.finish(exit_code=int(state == "failed"))


class MlflowClient:
    def __init__(self, folder: str, run_id: str, config: dict[str, Any]) -> None:
        # Its own seven retries would hide the cause of a failure for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        import mlflow
        from filelock import FileLock
        from mlflow.entities import Param, RunTag

        # Runs that start together must not all create a local database's tables at once.
        database = re.match(r"sqlite:///([^?]+)", mlflow.get_tracking_uri())
        with FileLock(f"{unquote(database[1])}.lock") if database else nullcontext():
            self._client = client = mlflow.MlflowClient()
        experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID") or self._experiment_id()
        found = client.search_runs([experiment_id], f"tags.troupe_run_id = '{run_id}'")
        tags = {"troupe_run_id": run_id}
        run = found[0] if found else client.create_run(experiment_id, None, tags, Path(folder).name)
        self._id, logged = run.info.run_id, run.data.params
        client.update_run(self._id, "RUNNING")
        # MLflow never changes a parameter, so what a resume changes becomes a tag.
        settings = dict(_flat(config))
        new = [Param(key, value) for key, value in settings.items() if key not in logged]
        changed = [
            RunTag(key, value)
            for key, value in settings.items()
            if logged.get(key, value) != value or key in run.data.tags
        ]
        client.log_batch(self._id, params=new, tags=changed, synchronous=True)

    def _experiment_id(self) -> str:
        from mlflow import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "troupe"
        if experiment := self._client.get_experiment_by_name(name):
            return experiment.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException:  # Runs that start together all try.
            if experiment := self._client.get_experiment_by_name(name):
                return experiment.experiment_id
            raise

    def write(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(_mlflow_key(name), value, int(point["time"] * 1000), point["step"])
            for point in points
            for name, value in point["metrics"].items()
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, state: str) -> None:
        statuses = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
        self._client.set_terminated(self._id, statuses[state])


def _flat(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield _mlflow_key(f"{prefix}{key}"), str(value)[:6000]  # MLflow's limit


def _mlflow_key(name: str) -> str:
    """MLflow refuses a whole batch for one name with an odd character, or that is no plain path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)


CLIENTS: dict[str, Callable[..., Client]] = {"wandb": WandbClient, "mlflow": MlflowClient}
