"""A private Ray's workers are forks, and must behave as processes of their own would."""

import subprocess
import sys
from pathlib import Path

import psutil
from helpers import (
    command,
    finish,
    is_running,
    last_metrics,
    start,
    tiny,
    wait_for_updates,
    wait_until,
    words,
)

ON_RAY = {"cluster.address": "local", "actors.count": 1, "out": "run"}


def workers(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return [each for each in family if each.name().startswith("ray::RayWorker")]


def test_an_actor_is_replaced_even_after_the_fork_server_has_died(tmp_path):
    process = start(tmp_path, "train", *words(tiny("ppo", "Steady", 10**9, sleep_s=0.01) | ON_RAY))
    try:
        wait_for_updates("run")
        (worker,) = workers(process)
        server = worker.parent()
        assert server.ppid() == process.pid and server.name() != "raylet"
        forks = server.children()
        server.kill()
        wait_until(lambda: not any(map(is_running, forks)))
        wait_until(lambda: last_metrics("run")["actor_restarts"])
        updates = last_metrics("run")["updates"]
        wait_until(lambda: last_metrics("run")["updates"] > updates + 2)
    finally:
        process.terminate()
    assert finish(process).returncode == 143


def test_an_env_has_its_variables_from_the_start_one_blas_thread_and_its_output_shown(tmp_path):
    Path("noisy.py").write_text("""
import sys, threadpoolctl, tiny_envs
def make():
    pools = threadpoolctl.threadpool_info()
    threads = {each["num_threads"] for each in pools if each["user_api"] == "blas"}
    print("This env has", sys.get_int_max_str_digits(), threads)
    return tiny_envs.Steady(sleep_s=0.01)
""")
    variables = {"cluster.runtime_env.env_vars.PYTHONINTMAXSTRDIGITS": "777"}
    settings = tiny("ppo", "Steady", 200) | ON_RAY | variables | {"env.id": "noisy:make"}
    result = command(tmp_path, "train", *words(settings))
    assert result.returncode == 0, result.stderr
    assert "This env has 777 {1}" in result.stderr


def test_an_early_fork_never_outlasts_its_command():
    """A later run in the same process would get a copy of whatever that has become."""
    code = """
import psutil
from cluster.ray_backend.fork_server import forked_early
with forked_early():
    print(len(psutil.Process().children()))
print(len(psutil.Process().children()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n0\n"
