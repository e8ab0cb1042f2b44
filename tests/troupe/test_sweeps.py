"""Sweeps: side by side, stopped, resumed, and as tables."""

import csv
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import tiny_envs
import torch
from helpers import finish, is_running, last_metrics, start, tiny, train, wait_until, words

import troupe
from cluster.run.resolution import resolve
from cluster.run_folder import RunFolder
from troupe.experiments import override
from troupe.sweeps import sizing

STEADY = tiny("ppo", "Steady", 128) | {"out": "sweep"}
REWARDS = {"env.kwargs.reward": [1, 3]}


def sweep(more=None, grid=REWARDS, seeds=1, settings=STEADY):
    return troupe.sweep(settings, more, grid=grid, seeds=seeds, parallel=1)


def table(name):
    return list(csv.DictReader(Path("sweep", name).read_text().splitlines()))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


SCRIPT = """
import json, os, pathlib, sys, time, gymnasium, troupe
from tiny_envs import Cue
print("begun")
sweep_pid = os.getpid()

class Meeting(Cue):
    def step(self, action):
        if os.getpid() != sweep_pid:  # Neither run can end until the other has begun.
            pathlib.Path(f"{os.getpid()}.pid").touch()
            while len(list(pathlib.Path().glob("*.pid"))) < 2:
                time.sleep(0.05)
        return super().step(action)

    def close(self):
        print("closed in", "sweep" if os.getpid() == sweep_pid else "worker")

gymnasium.register("Meeting-v0", "__main__:Meeting")
make = lambda: gymnasium.make("Meeting-v0", disable_env_checker=True)
result = troupe.sweep(json.loads(sys.argv[1]), env=make, seeds=3, parallel=2)
print(json.dumps(result.rows))
"""


def test_a_script_without_a_guard_trains_side_by_side_to_the_weights_of_a_lone_run():
    shutil.copy(tiny_envs.__file__, ".")
    Path("script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = tiny("ppo", "Cue", 192)
    given = json.dumps(settings | {"out": "sweep", "metrics.port": port})
    done = subprocess.run(
        [sys.executable, "script.py", given], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout.splitlines()[-1])
    assert [(row["seed"], row["state"]) for row in rows] == [(n, "finished") for n in range(3)]
    assert (done.stdout.count("begun"), "closed in worker" in done.stdout) == (1, False)
    assert "closed in worker" in Path("sweep/01-seed=0/log.txt").read_text()
    assert f"port: {port + 1}" in Path("sweep/01-seed=1/config.yaml").read_text()
    alone = RunFolder(train("alone", settings, {"seed": 2}).path).load_checkpoint().weights
    beside = RunFolder("sweep/01-seed=2").load_checkpoint().weights
    torch.testing.assert_close(beside, alone, rtol=0, atol=0)


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_the_end_of_a_sweep_saves_and_ends_every_live_run(signum, tmp_path):
    settings = words(STEADY | {"stop.steps": 10**9, "env.kwargs": {"sleep_s": 0.002}})
    process = start(tmp_path, "sweep", *settings, "--seeds=3", "--parallel=2")
    runs = [RunFolder(f"sweep/01-seed={seed}") for seed in range(2)]
    try:
        wait_until(lambda: all(last_metrics(run.path).get("updates") for run in runs))
        workers = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(signum)
    done = finish(process)
    if signum == signal.SIGINT:
        assert (done.returncode, any(map(is_running, workers))) == (130, False)
        assert f"repeat the command with out={tmp_path / 'sweep'}" in done.stderr
    wait_until(lambda: not any(map(is_running, workers)))
    for run in runs:
        assert run.read_status()["state"] == "stopped"
        saved = run.load_checkpoint().run["tally"]["env_steps"]
        assert saved == last_metrics(run.path)["env_steps"] > 0
    assert [row["state"] for row in table("runs.csv")] == ["unfinished"] * 3
    assert not Path("sweep/01-seed=2").exists()


@pytest.mark.parametrize("has_manifest", [True, False], ids=["today's", "of 0.3.0"])
def test_a_sweep_keeps_finished_runs_resumes_others_and_takes_more_seeds(has_manifest):
    first = sweep()
    kept, stopped = (RunFolder(point.runs[0].path) for point in first.points)
    stopped.write_status("stopped", None)
    if not has_manifest:
        Path("sweep/sweep.json").unlink()
    for more, grid, message in [
        ({"algorithm.gamma": 0.5}, REWARDS, "algorithm.gamma is 0.99 there, and 0.5 here"),
        ({"env.kwargs.length": 2}, REWARDS, "env.kwargs.length is null there, and 2 here"),
        ({}, {"env.kwargs.reward": [1, 2]}, "of another grid"),
    ]:
        with pytest.raises(troupe.InputError, match=message):
            sweep(more, grid)
    before, identity = files(kept.path), stopped.load_checkpoint().run["id"]

    second = sweep({"checkpoint.keep": 2}, seeds=2)
    assert files(kept.path) == before
    assert stopped.load_checkpoint().run["id"] == identity
    assert stopped.read_status()["state"] == "finished"
    assert second.rows[0] | {"seconds": 0} == first.rows[0] | {"seconds": 0}
    assert [(row["env.kwargs.reward"], row["seed"], row["score"]) for row in second.rows] == [
        (1, 0, 4), (1, 1, 4), (3, 0, 12), (3, 1, 12),
    ]  # fmt: skip
    as_text = [{k: "" if v is None else str(v) for k, v in row.items()} for row in second.rows]
    assert table("runs.csv") == as_text
    assert [(row["runs"], row["score"]) for row in table("table.csv")] == [
        ("2", "4.0"), ("2", "12.0"),
    ]  # fmt: skip
    assert len(sweep().rows) == 4


def test_the_score_is_the_evaluation_and_not_the_training_return():
    result = sweep({"eval.env.kwargs.reward": 5, "eval.episodes": "auto"}, grid={})
    assert (result.rows[0]["score"], result.rows[0]["return_mean"]) == (20, 4)
    assert result.table().splitlines()[1].split()[:3] == ["1", "0", "20.00"]


def test_a_failed_run_has_its_cause_in_its_row_and_no_secret_is_stored(monkeypatch):
    def connect(server, fail):
        env = tiny_envs.Steady()
        if fail:
            env.pay = lambda action: int(server)
        return env

    monkeypatch.setenv("KEY", "hunter22")
    grid = {"env.kwargs.server": ["https://me:hunter11@127.0.0.1", "${env:KEY}"]}
    result = troupe.sweep(
        STEADY, grid=grid | {"env.kwargs.fail": [True]}, env=connect, seeds=1, parallel=1
    )
    assert [row["state"] for row in result.rows] == ["failed"] * 2
    assert result.rows[1]["error"].endswith("with base 10: '${env:KEY}'")
    stored = str(files("sweep"))
    assert "hunter" not in f"{stored} {result.rows} {result.table()}"


def test_objects_that_cannot_be_sent_train_in_this_process(caplog):
    lock = threading.Lock()
    result = troupe.sweep(STEADY, env=lambda: lock and tiny_envs.Steady(), seeds=2, parallel=2)
    assert [row["score"] for row in result.rows] == [4, 4]
    assert "train one at a time" in caplog.text


@pytest.mark.parametrize(
    ("more", "parallel", "message"),
    [({}, 0, "1 or more"), ({"env.index_kwarg": "reward"}, 2, "same env.index_kwarg numbers")],
)
def test_a_bad_number_of_runs_at_once_is_refused(more, parallel, message):
    with pytest.raises(troupe.InputError, match=message):
        troupe.sweep(STEADY, more, parallel=parallel)
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("algorithm", "more", "runs", "gigabytes", "actors", "at_once"),
    [
        ("ppo", {"cluster.address": "serial"}, 20, 99, None, 8),
        ("ppo", {"cluster.address": "serial", "learner.threads": 3}, 20, 99, None, 2),
        ("ppo", {"cluster.address": "serial"}, 20, 1.6, None, 3),
        ("ppo", {"algorithm.max_lag": 0}, 20, 99, 1, 8),
        ("ppo", {"actors.count": 3}, 20, 99, None, 2),
        ("ppo", {"env.index_kwarg": "reward"}, 20, 99, None, 1),
        ("impala", {}, 20, 99, 1, 4),  # Its learner works while its actors do.
        ("impala", {}, 2, 99, 3, 2),
        ("impala", {}, 1, 99, None, 1),
    ],
)
def test_runs_share_eight_cores(algorithm, more, runs, gigabytes, actors, at_once, monkeypatch):
    monkeypatch.setattr("cluster.run.resources.cpu_count", lambda: 8)
    monkeypatch.setattr(sizing, "cpu_count", lambda: 8)
    monkeypatch.setattr(sizing, "free_memory", lambda: gigabytes * 1e9)
    settings = {"env.id": "tiny_envs:Steady-v0", "algorithm.name": algorithm, "stop.steps": 1}
    needs = [sizing.Needs.of(resolve(override({}, settings | {"learner.device": "cpu"} | more)))]
    sizes = sizing.share_out(needs, runs)
    assert (sizes[0].get("actors.count"), sizing.at_once(needs, sizes, None)) == (actors, at_once)
