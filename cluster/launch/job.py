"""What Ray runs for `troupe submit`: `job ID`. It trains, and resumes if the learner is killed."""

import json
import os
import signal
import subprocess
import sys
import time

from cluster.launch.head_files import JobFolder, all_jobs
from cluster.paths import DEPLOY
from cluster.run_folder import RunFolder, write_whole

_KILLS_IN_A_ROW, _HEALTHY_S = 3, 600.0
_BAD_INPUT = 2
_KEPT = "HOME", "PATH", "RAY_TMPDIR"


def _train(job: JobFolder, words: list[str]) -> int:
    kills, run, is_stopping = 0, job.run, False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        is_stopping = True  # Ray's own handler may abort the learner, which is then no accident.
        learner.terminate()

    words = [*words, "cluster.address=auto"]
    with run.log.open("ab", buffering=0) as log:
        while True:
            started = time.monotonic()
            command = [sys.executable, "-m", "troupe", *words]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as learner:
                signal.signal(signal.SIGTERM, stop)
                status = learner.wait()
            kills = 1 if time.monotonic() - started > _HEALTHY_S else kills + 1
            if status >= 0 or is_stopping or kills >= _KILLS_IN_A_ROW:
                return status if status >= 0 else 1
            log.write(
                f"The learner was killed by signal {-status}, and is started again.\n".encode()
            )
            if run.has_checkpoint():
                words = ["resume", str(run.path), "cluster.address=auto"]


def _end_cluster_when_safe(job: JobFolder, orders: str) -> None:
    while job.orders.read_text() == orders:  # A later command for this run calls it off.
        if all(each.describe()["is_safe"] for each in all_jobs()):
            # It begins by stopping Ray, and with that this process.
            # The job's variables may hold credentials that would hide the head's own.
            env = {name: os.environ[name] for name in _KEPT if name in os.environ}
            script = DEPLOY / "node.sh"
            subprocess.run(["setsid", "--fork", "bash", script, "down"], env=env, check=True)
            return
        time.sleep(1)


def main(job: JobFolder) -> int:
    orders = json.loads(text := job.orders.read_text())
    with RunFolder(job.path).lock():
        job.expected.unlink(missing_ok=True)
        words = [word.replace("{run}", str(job.run.path)) for word in orders["command"]]
        status = _train(job, words + orders["overrides"])
        write_whole(job.exit_status, str(status))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if orders["down_when_done"] and (status != _BAD_INPUT or job.run.has_checkpoint()):
        _end_cluster_when_safe(job, text)
    return status


if __name__ == "__main__":
    sys.exit(main(JobFolder(sys.argv[1])))
