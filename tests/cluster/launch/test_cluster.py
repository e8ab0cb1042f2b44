"""A cluster's life, on real nodes. The tests of the first cluster share it, and run in order."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from demonstrations import played, write
from helpers import TESTS, finish, is_running, last_metrics, lines, tiny, wait_until, words
from lab import PIPES, LoopbackLab, NamespaceLab, may_make_namespaces, sh
from tiny_envs import Cue

shares_the_cluster = pytest.mark.xdist_group("cluster")
NAME = """it's "$(touch x)" é*"""
ENV = """
import os, cluster, tiny_envs
class Mine(tiny_envs.Cue):
    def __init__(self, sleep_s=0.001):
        super().__init__(length=2)
        self.sleep_s = sleep_s
        if "ON_CLUSTER" in os.environ:
            import shipped
            assert "runtime_resources" in cluster.__file__ and os.environ["KEY"] == "hush"
"""


def write_wheel(path):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("shipped.py", "")
        wheel.writestr(
            "shipped-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shipped\nVersion: 1"
        )
        wheel.writestr("shipped-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("shipped-1.dist-info/RECORD", "")


def experiment(algorithm, name):
    settings = tiny(algorithm, "Cue", 10**9) | {
        "env.id": "mine:Mine",
        "env.kwargs": {},
        "out": name,
    }
    return words(settings)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    shutil.copy(TESTS / "tiny_envs.py", folder)
    (folder / "mine.py").write_text(ENV)
    (folder / "learner.py").write_text("raise SystemExit('the wrong module')")
    write_wheel(folder / "shipped-1-py3-none-any.whl")
    with (NamespaceLab if may_make_namespaces() else LoopbackLab)(folder) as lab:
        lab.up()
        yield lab


@pytest.fixture
def lab(cluster, request):
    """After a failure, the next test would only wait for nodes that never come."""
    assert not cluster.is_spoilt, "An earlier test on this cluster failed."
    failures = request.session.testsfailed
    yield cluster
    cluster.is_spoilt = request.session.testsfailed > failures


def wait_for(run, **wanted):
    wait_until(lambda: wanted.items() <= last_metrics(run).items())
    updates = last_metrics(run)["updates"]
    wait_until(lambda: last_metrics(run)["updates"] > updates)


@shares_the_cluster
def test_a3c_follows_its_nodes_and_comes_home(lab):
    runtime_env = {
        "working_dir": ".",
        "pip": ["--no-index", "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/shipped-1-py3-none-any.whl"],
        "env_vars": {"ON_CLUSTER": 1, "KEY": None},
    }
    if isinstance(lab, LoopbackLab):  # Ray runs virtualenv in the real home, which lacks it.
        del runtime_env["pip"]
        (lab.folder / "shipped.py").touch()
    more = words({"cluster.runtime_env": runtime_env, "actors.cpus": 0.5})
    more.append("network.hidden=[192, 192]")  # So large that each node averages its gradients
    more.append("env.kwargs.sleep_s=0.015")  # It runs for a minute, and must leave others the CPU.
    submitted = lab.troupe("submit", lab.file, *experiment("a3c", NAME), *more, env={"KEY": "hush"})
    assert submitted.stdout == f"{NAME}\n"
    run, there = lab.run_folder(NAME), ("--cluster", lab.file)
    wait_for(run, actors=2, gradients_per_update=2)
    lab.add("worker2")
    wait_for(run, actors=4, nodes=3)

    lab.cut_off("worker1")
    cut = last_metrics(run)
    # Few enough that Ray does not drop the node meanwhile
    wait_until(lambda: last_metrics(run)["updates"] > cut["updates"] + 6)
    lab.cut_off("worker1", False)
    wait_for(run, actors=4)
    lab.lose("worker1")
    wait_for(run, actors=2, actors_wanted=2)
    assert last_metrics(run)["dropped_packets"] > 0

    lab.troupe("scale", NAME, 3, *there)
    wait_until(lambda: "1 of 3 actors are waiting" in (run / "log.txt").read_text())
    status = json.loads(lab.troupe("status", NAME, "--json", *there).stdout)
    assert (status["state"], status["metrics"]["actors_unplaced"]) == ("running", 1)
    if isinstance(lab, NamespaceLab):
        tunnel = lab.start("monitor", *there)
        url = tunnel.stdout.readline().split()[1] + "/api/v1/query?query=troupe_actors_alive"
        answer = sh(
            "nsenter", "--net", "--target", lab.network, "curl", "-s", "--noproxy", "*", url
        )
        tunnel.terminate()
        finish(tunnel)
        assert json.loads(answer)["data"]["result"][0]["metric"]["run"] == NAME

    lab.troupe("stop", NAME, *there)
    assert "Each needs 0.5 CPU" in lab.troupe("logs", NAME, *there).stdout
    assert f"not yet pulled: {NAME} (stopped)" in lab.troupe("down", lab.file, status=2).stderr
    home = lab.folder / "runs" / NAME
    assert lab.troupe("pull", lab.file, NAME).stdout == f"{home}\n"
    assert json.loads(lab.troupe("eval", home, "--json").stdout)["mean"] == 2
    assert not list(lab.root.rglob("x"))
    assert not any(b"hush" in path.read_bytes() for path in home.rglob("*.*") if path.is_file())


@shares_the_cluster
def test_es_is_resumed_when_its_learner_is_killed(lab):
    lab.troupe("submit", lab.file, *experiment("es", "es"), "checkpoint.every_s=0.5")
    run = lab.run_folder("es")
    wait_until(lambda: last_metrics(run).get("return_mean") == 2)
    next(p for p in lab.processes("head") if "troupe-experiment.json" in p.cmdline()).kill()
    wait_until(lambda: (run / "log.txt").read_text().count("Training es") == 2)
    wait_for(run, actors=1)
    lab.troupe("stop", "es", "--cluster", lab.file)
    lab.troupe("pull", lab.file)
    listing = lab.troupe("status", "--cluster", lab.file).stdout
    assert re.search(r"^stopped +safe +es$", listing, re.M)

    # A pulled run goes on here, and is then never overwritten by the cluster's.
    steps = last_metrics(run)["env_steps"] + 1
    lab.troupe("resume", "runs/es", "cluster.address=serial", f"stop.steps={steps}")
    assert "something other than" in lab.troupe("pull", lab.file, "es", status=2).stderr


@shares_the_cluster
def test_a_dataset_goes_along_with_a_run_that_has_no_actors(lab):
    env = Cue(length=2)
    write(lab.folder / "data/cue", env, played(env, lambda seen: int(seen[0]) - 500, 10))
    more = "data.path=data/cue", "eval.episodes=auto", "stop.return=2", "algorithm.batch_size=2048"
    lab.troupe("submit", lab.file, *experiment("bc", "bc"), *more)
    run = lab.run_folder("bc")
    wait_until(lambda: "Ended by stop.return" in (run / "log.txt").read_text())
    assert "path: data/cue" in (run / "config.yaml").read_text()
    lab.troupe("pull", lab.file, "bc")


@shares_the_cluster
def test_a_job_that_waits_for_what_no_node_has_says_so_and_can_be_stopped(lab):
    waiting = lab.start("submit", lab.file, *experiment("a3c", "odd"), "actors.resources.tpu=1")
    assert any("no node has 1 tpu" in line for line in waiting.stderr)
    lab.troupe("stop", "odd", "--cluster", lab.file)
    assert finish(waiting).returncode in (1, 143)


@shares_the_cluster
def test_apex_goes_from_the_laptop_to_a_far_replay_and_ends_the_cluster(lab):
    lab.troupe("train", *experiment("apex", "apex"), "stop.steps=200")
    more = {
        "eval.episodes": "auto",
        "stop.return": 2,
        "stop.steps": 10**6,
        "replay": {"resources": {"replay": 1}, "store": "redis"},
    }
    there = ("--cluster", lab.file, "--down-when-done")
    resumed = lab.start("resume", "apex", *words(more), *there)
    wait_until(
        lambda: any(p.name() == "redis-server" for p in lab.processes("worker2") if is_running(p))
    )
    ray = [
        process
        for process in lab.processes("head")
        if process.name() in ("gcs_server", "prometheus")
    ]
    result = finish(resumed)
    assert result.returncode == 0, result.stderr
    assert "Restored" in result.stderr
    assert lines(lab.folder / "apex", "evaluations")[-1]["mean"] == 2
    assert len(ray) == 2
    wait_until(lambda: not any(map(is_running, ray)))
    lab.troupe("down", lab.file)
    assert "Traceback" not in (lab.root / "head/.troupe/down.log").read_text()


def test_the_autoscaler_adds_nodes_for_our_demand_and_removes_them(tmp_path):
    with LoopbackLab(tmp_path) as lab:
        lab.up_with_an_autoscaler(most_workers=3, idle_s=6)
        workers = lab.autoscaled_workers
        assert workers() == 0
        shutil.copy(TESTS / "tiny_envs.py", tmp_path)
        (no_quota := lab.root / "head/no-quota").touch()
        refusal = "could not start nodes of type actors: The spot quota is exceeded."
        small_run = words(tiny("a3c", "Steady", 10**9) | {"out": "refused"})
        assert refusal in lab.troupe("submit", lab.file, *small_run).stderr
        assert refusal in lab.troupe("status", "--cluster", lab.file).stderr
        lab.troupe("stop", "refused", "--cluster", lab.file)
        no_quota.unlink()

        joined = {"cluster.address": f"127.0.0.1:{lab.port}", "actors.max": 2, "out": "run"}
        joined["learner.count"] = 2
        train = ["train", *words(tiny("impala", "Steady", 10**9, sleep_s=0.01) | joined)]
        env = lab.driver_env()
        refused = lab.troupe(*train, env=env | {"RAY_AUTH_TOKEN": "wrong"}, status=2)
        assert "ours is wrong or missing" in refused.stderr
        older = "import ray, troupe.cli; ray.__version__ = '2.60.0'; troupe.cli.main()"
        refused = subprocess.run([sys.executable, "-c", older, *train], env=env, **PIPES)
        assert (refused.returncode, "Install the same Ray" in refused.stderr) == (2, True)
        driver = lab.start(*train, env=env)
        # One node after the other, each of which may take a minute on a busy machine
        for key, least in ("learners", 2), ("actors", 1), ("actors", 2):
            wait_until(lambda k=key, n=least: last_metrics(tmp_path / "run").get(k, 0) >= n)
        wait_for(tmp_path / "run", actors=2, learners=2)
        assert workers() == 3
        driver.kill()  # Even so, the demand must end.
        finish(driver)
        wait_until(lambda: workers() == 0)
