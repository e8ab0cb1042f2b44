"""Prometheus, `troupe status` and `troupe scale`, on live runs."""

import json
import queue
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import command, finish, last_metrics, start, tiny, wait_until, words
from werkzeug import Request, Response
from werkzeug.serving import make_server

from cluster.metrics.monitoring import dashboard_queries
from cluster.run_folder import RunFolder
from troupe.status import read_status

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ON_RAY = {"cluster.address": "local", "actors.count": 1, "out": "run"}


@contextmanager
def running(*arguments):
    process = start(Path.cwd(), *arguments)
    try:
        yield process
    finally:
        process.terminate()
        finish(process)


def lint(url):
    text = DIRECT.open(url).read()
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert result.returncode == 0, result.stderr
    return text.decode()


def test_every_dashboard_query_has_data_in_a_real_prometheus():
    name = """runs/a "3" $(c)"""
    Path("runs").mkdir()
    evaluated = {"out": name, "eval.episodes": 1, "eval.every_s": 1}
    with (
        running("monitor", "runs") as monitor,
        running("train", *words(tiny("a3c", "Steady", 10**9, sleep_s=0.005) | evaluated)),
        running("train", *words(tiny("apex", "Steady", 10**9, sleep_s=0.005) | {"out": "runs/b"})),
    ):
        url = monitor.stdout.readline().split()[1]

        def ask(query):
            answer = DIRECT.open(f"{url}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
            return json.load(answer)["data"]["result"]

        wait_until(
            lambda: last_metrics(name).get("updates") and last_metrics("runs/b").get("updates")
        )
        for query in (query for queries in dashboard_queries().values() for query in queries):
            wait_until(lambda query=query: ask(query), timeout_s=60)
        wait_until(lambda: len(ask("troupe_updates_total")) == 2)
        assert {each["metric"]["run"] for each in ask("troupe_updates_total")} == {name[5:], "b"}
        assert "graph?g0.expr=troupe_return_mean" in monitor.stdout.readline()
        for run in (name, "runs/b"):
            assert len(lint(RunFolder(run).read_status()["metrics_url"]).splitlines()) < 200
        taken = command(Path.cwd(), "monitor", "runs", "--port", url.rpartition(":")[2])
        assert (taken.returncode, "Change --port" in taken.stderr) == (2, True)


def test_a_crash_reaches_the_alertmanager_and_a_normal_end_does_not():
    alerts = queue.Queue()

    @Request.application
    def alertmanager(request):
        alerts.put((request.path, request.get_json()))
        return Response()

    # No process holds these folders, so the run that still says "running" has been killed.
    for state in ("running", "failed", "finished", "stopped"):
        Path("runs", state).mkdir(parents=True)
        RunFolder(f"runs/{state}").write_status(state, None)
    server = make_server("127.0.0.1", 0, alertmanager)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with running("monitor", "runs", "--alertmanager", f"http://127.0.0.1:{server.port}/ops/"):
        path, sent = alerts.get(timeout=120)
    server.shutdown()
    assert path == "/ops/api/v2/alerts"
    labels = {tuple(each["labels"][key] for key in ("alertname", "run", "state")) for each in sent}
    assert labels == {("RunCrashed", "running", "killed"), ("RunCrashed", "failed", "failed")}
    refused = command(Path.cwd(), "monitor", "runs", "--alertmanager", "alerts:9093")
    assert (refused.returncode, "takes a URL" in refused.stderr) == (2, True)


def test_the_stand_alone_replay_server_has_metrics():
    import troupe

    with running("replay-server", "--capacity", 10) as server:
        with troupe.ReplayClient(server.stdout.readline().strip()) as client:
            client.add({"x": range(12)})
        server.stderr.readline()
        text = lint(server.stderr.readline().split()[1])
    assert re.search(r'^troupe_replay_size 10.0$.*_calls_total{method="Add"} 1', text, re.M | re.S)


def status_after_a_while():
    wait_until(lambda: last_metrics("run").get("updates", 0) > 1)
    since = last_metrics("run")["seconds"]
    wait_until(lambda: last_metrics("run")["seconds"] > since + 3)
    return read_status(RunFolder("run"))


def test_a_slow_env_is_named_and_the_run_scales_and_stops(tmp_path):
    settings = tiny("impala", "Simulator", 10**9, sleep_s=0.005, folder=str(tmp_path)) | ON_RAY
    with running("train", *words(settings | {"env.index_kwarg": "port"})) as process:
        assert status_after_a_while().bottleneck == "env"
        assert "Raise actors.count" in command(tmp_path, "status", "run").stdout
        for count in (3, 2):
            assert command(tmp_path, "scale", "run", count).returncode == 0
            wait_until(lambda count=count: last_metrics("run")["actors"] == count)
            wait_until(lambda count=count: len(list(Path().glob("*.open"))) == 4 * count)
        assert command(tmp_path, "stop", "run").returncode == 0
        assert process.wait(30) == 0
    assert (last_metrics("run")["actor_restarts"], list(Path().glob("*.open"))) == (0, [])
    assert "count: 2" in Path("run/config.yaml").read_text()
    assert "not running but stopped" in command(tmp_path, "scale", "run", 1).stderr


@pytest.mark.parametrize(
    ("algorithm", "more", "word", "setting"),
    [
        ("ppo", {"algorithm.epochs": 200}, "learner", "algorithm.epochs"),
        ("apex", {"algorithm.samples_per_insert": 64}, "limiter", "algorithm.samples_per_insert"),
    ],
)
def test_a_slow_learner_and_the_limiter_are_named(algorithm, more, word, setting):
    with running("train", *words(tiny(algorithm, "Steady", 10**9) | ON_RAY | more)):
        status = status_after_a_while()
    assert (status.bottleneck, setting in status.advice) == (word, True), status
