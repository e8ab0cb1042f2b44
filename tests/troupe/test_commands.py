"""The command line, in processes of its own, on a real Ray."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
from helpers import (
    TESTS,
    TROUPE,
    command,
    finish,
    is_running,
    lines,
    start,
    tiny,
    train,
    wait_for_updates,
    wait_until,
    words,
)

import troupe

ON_RAY = {"cluster.address": "local", "actors.count": 2, "out": "run"}
SHARDED_APEX = (
    tiny("apex", "Steady", 10**9, sleep_s=0.001)
    | ON_RAY
    | {"replay.store": "redis", "replay.shards": 2, "actors.count": 1}
)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)


def test_train_then_eval_beside_modules_named_like_ours(tmp_path):
    for name in ("learner", "actors", "cluster"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    settings = tiny("ppo", "Cue", 1500) | ON_RAY
    trained = command(tmp_path, "train", *words(settings), program=[TROUPE])
    assert (trained.returncode, trained.stdout) == (0, f"{tmp_path / 'run'}\n"), trained.stderr
    assert "\x1b" not in trained.stderr
    result = json.loads(
        command(tmp_path, "eval", "run", "--episodes", 7, "--json", program=[TROUPE]).stdout
    )
    assert (result["returns"], result["lengths"], result["mean"]) == ([1] * 7, [1] * 7, 1)
    assert "hides troupe's own package" in python("import troupe").stderr


def test_one_script_trains_on_ray_twice():
    """The script imports Ray first, and registers an env class that exists nowhere else."""
    result = python(f"""
import os, sys, ray, gymnasium, troupe
sys.path.append({str(TESTS)!r})
from helpers import tiny
from tiny_envs import Cue
before = dict(os.environ)
class Mine(Cue):
    def reset(self, **options):
        assert os.environ["HOME"] == before["HOME"]
        assert not ray.is_initialized() or ray.util.get_node_ip_address() == "127.0.0.1"
        return super().reset(**options)
gymnasium.register("Mine-v0", Mine)
for name in ("impala", "pqn"):
    more = {{"env.id": "Mine-v0", "cluster.address": "local", "stop.return": 1, "actors.count": 1}}
    run = troupe.train(tiny(name, "Cue", 10**6) | more)
    print(run.stopped_by, os.environ["HOME"] == before["HOME"], ray.is_initialized())
""")
    assert result.stdout == "stop.return True False\n" * 2, result.stderr


def assert_resumes_from(steps, packets=1):
    kept = [line for line in lines("run", "episodes") if line["env_steps"] <= steps]
    resumed = troupe.resume("run", {"cluster.address": "serial", "stop.steps": steps + 1})
    assert resumed.metrics["replay_size"] >= steps // 2
    assert steps < lines("run", "metrics")[-1]["env_steps"] <= steps + 64 * packets
    assert lines("run", "episodes")[: len(kept)] == kept


def test_a_killed_run_leaves_a_checkpoint_and_no_process(tmp_path):
    process = start(tmp_path, "train", *words(SHARDED_APEX))
    try:
        wait_for_updates("run")
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()  # Only the driver, as the out-of-memory killer would.
        finish(process)
    wait_until(lambda: not any(map(is_running, family)), timeout_s=30)
    assert_resumes_from(0, packets=2)  # A run waits for its first update, and that takes two.


def test_a_local_run_keeps_to_loopback_demands_a_token_and_is_saved_at_sigterm(tmp_path):
    """These share a run, since Ray takes long to start."""
    calls = "trace=connect,sendto,bind"
    trace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", "calls.txt"]
    process = start(tmp_path, "train", *words(SHARDED_APEX), program=[*trace, TROUPE])
    wait_for_updates("run")
    status = json.loads(Path("run/status.json").read_text())
    driver = psutil.Process(status["pid"])
    family = driver.children(recursive=True)
    try:
        (server,) = (child for child in driver.children() if child.name() == "gcs_server")
        assert server.environ()["RAY_AUTH_MODE"] == "token"
        assert Path(server.environ()["RAY_AUTH_TOKEN_PATH"]).stat().st_mode & 0o077 == 0
        shard = next(
            child
            for child in driver.children()
            if "replay_server.hosting.process" in child.cmdline()
        )
        (port,) = {each.laddr.port for each in shard.net_connections() if each.status == "LISTEN"}
        with pytest.raises(troupe.ReplayError, match="token is wrong or missing"):
            troupe.ReplayClient(f"127.0.0.1:{port}").sample(1)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open(status["metrics_url"]).read().decode()
        assert re.search(r"^troupe_env_steps_total [1-9]", metrics, re.M)
    finally:
        # Terminals and service managers signal the whole group. strace passes on the exit status.
        os.killpg(process.pid, signal.SIGTERM)
        result = finish(process)
    wait_until(lambda: not any(map(is_running, family)), timeout_s=30)
    assert result.returncode == 128 + signal.SIGTERM
    assert f"troupe resume {tmp_path / 'run'}" in result.stderr
    assert_resumes_from(lines("run", "metrics")[-1]["env_steps"])
    found = re.findall(
        r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.+?)"', Path("calls.txt").read_text()
    )
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in found}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses


def test_an_env_that_always_fails_ends_the_run_with_its_traceback(tmp_path):
    result = command(tmp_path, "train", *words(tiny("a3c", "Faulty", fault="raise")))
    assert result.returncode == 1
    assert re.search(r'tiny_envs.py", line \d+, in step', result.stderr)
    assert result.stderr.endswith("ZeroDivisionError: the simulator fell over\n")


def test_an_actor_that_hangs_is_replaced(tmp_path):
    settings = tiny("ppo", "Faulty", 500, fault="block", once="marker") | ON_RAY
    result = command(tmp_path, "train", *words(settings | {"actors": {"timeout_s": 4, "count": 1}}))
    assert result.returncode == 0, result.stderr
    assert "no env step" in result.stderr
    assert lines("run", "metrics")[-1]["actor_restarts"] == 1


def test_es_goes_on_past_a_hung_actor_and_maps_one_noise_table(tmp_path):
    settings = tiny("es", "Faulty", 10**9, fault="block", once="marker") | ON_RAY
    process = start(tmp_path, "train", *words(settings | {"algorithm.noise_size": 5e7}))
    try:
        wait_until(lambda: Path("marker").exists() and lines("run", "metrics")[-1]["updates"] > 5)
        driver = psutil.Process(process.pid)
        family = [driver, *driver.children(recursive=True)]
        private = [m.anonymous for member in family for m in member.memory_maps(grouped=False)]
        tables = [size for size in private if abs(size - 2e8) < 2e6]
    finally:
        process.terminate()
        finish(process)
    last = lines("run", "metrics")[-1]
    assert (last["actor_restarts"], tables) == (0, [])
    assert last["dropped_share"] > 0


def test_a_slow_simulator_is_not_taken_for_a_hung_one_and_is_closed_in_mid_order(tmp_path):
    """One step of all envs outlasts the timeout, and one order outlasts the run."""
    settings = tiny("a3c", "Simulator", 10**6, sleep_s=0.7, folder=str(tmp_path)) | ON_RAY
    actors = {"count": 1, "envs": 8, "timeout_s": 3, "resources": {"licence": 1}, "cpus": 2}
    process = start(
        tmp_path, "train", *words(settings | {"actors": actors, "env.index_kwarg": "port"})
    )
    wait_until(Path("7.open").exists)
    time.sleep(5)
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    assert lines("run", "metrics")[-1]["actor_restarts"] == 0
    assert (len(list(Path().glob("*.closed"))), list(Path().glob("*.open"))) == (8, [])


def test_a_run_joins_a_ray_whose_workers_lack_its_code():
    """The env is a package with a data file, which imports lazily and only on a worker."""
    Path("mine/sim").mkdir(parents=True)
    Path("mine/sim/length.txt").write_text("3")
    Path("mine/helper.py").write_text((TESTS / "tiny_envs.py").read_text())
    Path("mine/sim/__init__.py").write_text("""
import os, pathlib, ray
assert ray.get_runtime_context().get_actor_id(), "needs a library that only workers have"
def make():
    import helper
    assert "mine" not in __file__ + os.getcwd()
    return helper.Steady(int(pathlib.Path(__file__).with_name("length.txt").read_text()))
""")
    result = python("""
import os, sys, types, torch, troupe
from cluster.ray_backend.start import private_ray
class Torso(torch.nn.Identity):
    pass
with private_ray(2, resources={"licence": 2}):
    import ray
    os.chdir("mine")
    sys.path.remove("")
    more = {"cluster.address": "auto", "actors.count": 1, "stop.steps": 1500}
    own = {"env.id": "sim:make", "network.name": "__main__:Torso"}
    run = troupe.train("cartpole-dqn", more | own)
    print(run.metrics["return_mean"], ray.is_initialized())

    sys.modules["unshipped"] = unshipped = types.ModuleType("unshipped")
    exec("import helper\\nclass Env(helper.Steady): pass", vars(unshipped))
    try:
        troupe.train("cartpole", more | {"actors.resources.licence": 1}, env=unshipped.Env)
    except troupe.InputError as error:
        print(error)
""")
    trained, refused = result.stdout.splitlines() or [result.stderr] * 2
    assert trained == "3.0 True"
    assert re.search(r"unshipped:Env cannot be imported by an actor .* Install that", refused)


def test_bad_input_is_one_message_and_status_2_with_nothing_written(tmp_path):
    result = command(tmp_path, "train", "cartpole", "algorithm.gama=0.9")
    message = "Error: algorithm.gama is not a setting. Did you mean algorithm.gamma?\n"
    assert (result.returncode, result.stdout, result.stderr) == (2, "", message)
    assert not Path("runs").exists()
    assert command(tmp_path, "resume", "nowhere").returncode == 2
    assert not Path("nowhere").exists()


def test_help_needs_no_torch_and_a_policy_no_ray(tmp_path):
    listed = command(tmp_path, "recipes", program=[TROUPE]).stdout.splitlines()
    is_unverified = {line.split()[0]: "Unverified" in line for line in listed}
    assert (is_unverified["pong-es"], is_unverified["pong"]) == (True, False)
    expected = train("run", tiny("ppo", "Cue", 300)).path
    result = python("""
import sys, troupe.cli
print("torch" in sys.modules)
print(troupe.load_policy("run").value([500.5]), "ray" in sys.modules)
""")
    assert result.stdout == f"False\n{troupe.load_policy(expected).value([500.5])} False\n"
