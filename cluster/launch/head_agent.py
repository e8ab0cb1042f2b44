"""The head's end of troupe's cluster commands: `head_agent VERB`, with JSON in and out."""

import json
import logging
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from actors.errors import InputError, RunError
from cluster.launch import autoscaler_log
from cluster.launch.head_files import MONITOR, RUNS, JobFolder, all_jobs

_DASHBOARD = f"http://127.0.0.1:{os.environ.get('TROUPE_DASHBOARD_PORT', 8265)}"
_POLL_S, _AUTOSCALER_ANSWER_S = 0.25, 30.0
_MANY_ACTORS = 3  # For fewer, it is not worth waiting to hear whether any is idle.


def _jobs() -> Any:
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)
    return JobSubmissionClient(_DASHBOARD)


def _warn_of_launch_errors(told: set[str]) -> None:
    """Once for each thing that fails, since the autoscaler keeps trying."""
    for what, cause in autoscaler_log.recent_failures().items():
        if what not in told:
            told.add(what)
            print(f"{what}: {cause}", file=sys.stderr, flush=True)


def runs() -> list[dict[str, Any]]:
    _warn_of_launch_errors(set())  # Here, `status` and `scale` show them too.
    return [job.describe() for job in all_jobs()]


def config(job_id: str) -> str:
    return JobFolder(job_id).run.config.read_text("utf-8")


def create(name: str, ray_version: str, may_exist: bool) -> str:
    """Make the folders for a run, and return its job's id."""
    if version("ray").split(".")[:2] != ray_version.split(".")[:2]:
        raise InputError(
            f"The cluster has Ray {version('ray')}, and this troupe needs {ray_version}. "
            "Bring it up to date by troupe up."
        )
    for job in all_jobs():
        if job.run.path.name == name:
            if job.describe()["is_live"]:
                raise InputError(f"{name} is running on the cluster. Stop it, or change out.")
            if job.holds_work() and may_exist:
                job.expected.touch()
                return job.id
            if job.holds_work():
                raise InputError(
                    f"The cluster already has a run called {name}. Change out, or go on with it by "
                    "troupe resume --cluster."
                )
            shutil.rmtree(job.run.path)  # It never began to train.
            shutil.rmtree(job.path)
    job = JobFolder(secrets.token_hex(8))
    for folder in (job.code, RUNS / name):
        folder.mkdir(parents=True, exist_ok=True)
    job.expected.touch()
    job.link.symlink_to(RUNS / name)
    return job.id


def start(job_id: str, orders: dict[str, Any], runtime_env: dict[str, Any]) -> int | None:
    """Submit the job, and show its log until it trains. Return its exit status if it ends first."""
    job = JobFolder(job_id)
    job.exit_status.unlink(missing_ok=True)
    began = time.time()
    job.orders.write_text(json.dumps(orders | {"launch": secrets.token_hex(8)}))
    with job.run.log.open("a+", encoding="utf-8", errors="replace") as log:
        try:
            client = _jobs()
            submission = client.submit_job(
                entrypoint=f"exec python -m cluster.launch.job {job.id}",
                runtime_env=runtime_env | {"working_dir": str(job.code)},
            )
        except Exception as error:
            job.expected.unlink()
            raise InputError(
                f"Ray on the head does not take the job ({error!s:.300}). Restart it by troupe up."
            ) from error
        job.submission.write_text(submission)
        told, has_waited = set[str](), False
        while True:
            info, is_over = client.get_job_info(submission), job.exit_status.exists()
            is_training = (
                job.describe()["state"] == "running" and job.run.status.stat().st_mtime >= began
            )
            time.sleep(_POLL_S)
            print(log.read(), end="", file=sys.stderr, flush=True)
            _warn_of_launch_errors(told)
            if is_training and not has_waited:
                _await_autoscaler(job, told)
                has_waited = True  # The run may have ended meanwhile, so look again.
            elif is_over or is_training:
                return int(job.exit_status.read_text()) if is_over else None
            elif info.status.is_terminal():
                job.expected.unlink(missing_ok=True)
                if info.status == "STOPPED":
                    return 1
                raise InputError(
                    f"The job did not start. Check cluster.runtime_env.\n{info.message}"
                )


def _await_autoscaler(job: JobFolder, told: set[str]) -> None:
    """Give the cloud time to refuse nodes, and the run time to find that actors are idle."""
    deadline, earlier = time.monotonic() + _AUTOSCALER_ANSWER_S, job.run.recent_metrics()[-1:]
    while not told and job.is_supervised() and time.monotonic() < deadline:
        latest = job.run.recent_metrics()[-1:]  # A resumed run begins with its old lines.
        if latest != earlier and any(map(_has_settled, latest)):
            return
        time.sleep(_POLL_S)
        _warn_of_launch_errors(told)


def _has_settled(metrics: dict[str, Any]) -> bool:
    wanted = metrics["actors_wanted"]
    is_known = wanted < _MANY_ACTORS or metrics["actors_idle"] is not None
    has_no_actors = metrics["updates"] and not metrics["env_steps"]
    return bool(has_no_actors) or (0 < wanted <= metrics["actors"] and is_known)


def has_folder(path: str) -> bool:
    return Path(path).is_dir()


def abort(job_id: str) -> None:
    """End a job that does not train yet."""
    job = JobFolder(job_id)
    _jobs().stop_job(job.submission.read_text())
    job.expected.unlink(missing_ok=True)
    wait(job_id)


def wait(job_id: str) -> int:
    """Until the job's training has ended; return its exit status."""
    job, told = JobFolder(job_id), set[str]()
    while job.is_supervised():
        _warn_of_launch_errors(told)
        time.sleep(1)
    return int(job.exit_status.read_text()) if job.exit_status.exists() else 1


def mark_pulled(job_id: str, stamp: int) -> None:
    """Unless the run has gone on since `runs` gave this stamp."""
    job = JobFolder(job_id)
    if (now := job.describe())["stamp"] == stamp and not now["is_live"]:
        job.run.copied.touch()


def ports() -> dict[str, int]:
    from cluster.metrics.monitoring import is_listening

    with suppress(FileNotFoundError):
        found = json.loads((MONITOR / "ports.json").read_text())
        if is_listening(found["prometheus"]):
            return found
    raise InputError("Prometheus is not running on the head. Start it again by troupe up.")


_VERBS: list[Callable[..., Any]] = [
    runs,
    config,
    create,
    start,
    abort,
    wait,
    mark_pulled,
    ports,
    has_folder,
]

if __name__ == "__main__":
    verb = next(each for each in _VERBS if each.__name__ == sys.argv[1])
    try:
        print(json.dumps({"result": verb(**json.load(sys.stdin))}))
    except (InputError, RunError) as error:
        print(json.dumps({"error": str(error), "is_input": isinstance(error, InputError)}))
