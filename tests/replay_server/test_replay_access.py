"""Reaching the replay: the user's own Redis, tokens, TLS, and the stand-alone command."""

import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
import redis
import servers
from grpc_health.v1 import health_pb2, health_pb2_grpc
from helpers import CHECKOUT, command, finish, is_running, start, tiny, train, wait_until

import troupe
from troupe import ReplayClient, ReplayError

SECRET = "s3cret-word"


def test_two_replays_share_a_redis_with_a_stranger():
    with servers.users_redis() as (port, _):
        url, direct = f"redis://127.0.0.1:{port}", redis.Redis("127.0.0.1", port)
        direct.set("troupe:unrelated", "kept")
        with servers.replay(redis_url=url, capacity=16) as staying:
            with servers.replay(redis_url=url) as leaving:
                for _ in range(5):
                    staying.add({"x": np.ones(8)})
                leaving.add({"x": np.zeros(8)})
                assert not leaving.sample(99).data["x"].any()
            assert staying.sample(99).data["x"].all()
            assert direct.dbsize() == 1 + 2
        assert {key: direct.get(key) for key in direct.keys("*")} == {b"troupe:unrelated": b"kept"}


def test_a_redis_that_is_flushed_full_or_gone_serves_nothing_wrong():
    def health():
        with grpc.insecure_channel(addresses[0]) as channel:
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return answer.ServingStatus.Name(answer.status)

    with (
        servers.users_redis() as (port, server),
        servers.replay_servers(redis_url=f"redis://127.0.0.1:{port}") as addresses,
        ReplayClient(addresses, timeout_s=1) as client,
    ):
        direct = redis.Redis("127.0.0.1", port)
        client.add({"x": np.zeros(100)})
        direct.flushall()
        client.add({"x": np.ones(3)})
        assert client.sample(50).data["x"].all()
        direct.config_set("maxmemory", 1)
        with pytest.raises(ReplayError, match="is full"):
            client.add({"x": np.ones(3)})
        assert client.stats().items() >= {"lost": 100, "inserted": 103}.items()
        assert health() == "SERVING"
        server.kill()
        server.wait()
        assert health() == "NOT_SERVING"
        with pytest.raises(ReplayError, match="cannot be used"):
            client.sample(1)


def test_a_redis_that_will_not_do_is_named_before_anything_is_written():
    def refusal(url):
        with pytest.raises(troupe.InputError) as error:
            train("run", tiny("dqn", "Steady"), {"replay": {"redis_url": url, "store": "auto"}})
        assert SECRET not in str(error.value)
        return str(error.value)

    port = servers.free_port()
    assert f"redis://127.0.0.1:{port} cannot be used" in refusal(
        f"redis://:{SECRET}@127.0.0.1:{port}"
    )
    assert "Percent-encode" in refusal(f"redis://:{SECRET}/#@127.0.0.1:{port}")
    assert "should be redis://" in refusal([f"{SECRET}@127.0.0.1", 3])
    with servers.users_redis("--maxmemory-policy", "allkeys-lru") as (port, _):
        assert "allkeys-lru, which would delete" in refusal(f"redis://127.0.0.1:{port}")
    with servers.users_redis("--requirepass", "another") as (port, _):
        assert "refused access" in refusal(f"redis://:{SECRET}@127.0.0.1:{port}")
        assert "refused access" in refusal(f"redis://{SECRET}@127.0.0.1:{port}")
    assert not Path("run/config.yaml").exists()


def test_a_password_works_over_tls_and_is_never_kept(monkeypatch, capsys):
    with servers.users_redis("--requirepass", SECRET, tls=True) as (port, _):
        url = f"rediss://:{SECRET}@127.0.0.1:{port}/1?ssl_ca_certs=cert.pem"
        train("run", tiny("apex", "Steady", 300), {"replay": {"redis_url": url, "store": "auto"}})
        with pytest.raises(troupe.InputError, match="refused access"):
            troupe.resume("run", {"stop.steps": 600})
        monkeypatch.setenv("TROUPE_REDIS_PASSWORD", SECRET)
        assert troupe.resume("run", {"stop.steps": 600}).metrics["replay_size"] > 300
        assert redis.Redis.from_url(url).dbsize() == 0
    said = capsys.readouterr().err
    assert f"Replay is in Redis at rediss://127.0.0.1:{port}/1" in said
    kept = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert SECRET.encode() not in kept + said.encode()


def test_a_machine_without_redis_trains_from_memory(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    train("run", tiny("dqn", "Steady", 200), {"replay.store": "auto"})
    assert "Replay is in memory" in capsys.readouterr().err
    with pytest.raises(troupe.InputError, match="apt install redis-server"):
        train("other", tiny("dqn", "Steady"), {"replay.store": "redis"})


def test_the_command_serves_tls_to_those_with_the_token_and_takes_its_redis_along(
    tmp_path, monkeypatch
):
    servers.certificate()
    monkeypatch.setenv("TROUPE_REPLAY_TOKEN", SECRET)
    options = ["--capacity", "1e3", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    process = start(tmp_path, "replay-server", *options)
    try:
        address = process.stdout.readline().strip()
        family = psutil.Process(process.pid).children(recursive=True)
        folder = Path(family[0].cwd())
        with ReplayClient(address, tls="cert.pem") as client:
            client.add({"x": np.arange(2000)})
            assert client.sample(50).data["x"].min() >= 1000
        with pytest.raises(ReplayError, match="token is wrong"):
            ReplayClient(address, tls="cert.pem", token="guess").sample(1)
        with pytest.raises(ReplayError, match="not available"):
            ReplayClient(address, timeout_s=0.3).sample(1)
        taken = command(tmp_path, "replay-server", "--port", address.split(":")[1])
        assert (taken.returncode, "Cannot listen" in taken.stderr) == (2, True)
        assert not [c for member in family for c in member.net_connections("inet")]
    finally:
        process.kill()
    assert "from a private Redis" in finish(process).stderr
    wait_until(lambda: not any(map(is_running, family)) and not folder.exists(), timeout_s=10)


def test_beyond_loopback_the_command_demands_a_token(tmp_path):
    result = command(tmp_path, "replay-server", "--host", "0.0.0.0")
    assert (result.returncode, "TROUPE_REPLAY_TOKEN" in result.stderr) == (2, True)


def test_the_generated_code_matches_the_proto(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}"]
    subprocess.run([*protoc, "replay_server/replay.proto"], cwd=CHECKOUT, check=True)
    name = "replay_server/replay_pb2.py"
    assert (tmp_path / name).read_text() == (CHECKOUT / name).read_text(), "Run `make stubs`."
