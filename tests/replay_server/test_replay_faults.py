"""Killing replay servers and their Redis."""

import itertools
import os
import time
from contextlib import ExitStack, closing
from threading import Timer

import numpy as np
import psutil
import pytest
import redis
import servers
from helpers import is_running, tiny, train, wait_until
from tiny_envs import Steady

import troupe
from cluster.metrics.tracker import Tracker
from cluster.run.replay import RunReplay
from cluster.run.resolution import resolve
from replay_server import journal
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError
from replay_server.hosting.supervisor import ShardSupervisor
from replay_server.shard import ShardConfig
from troupe.experiments import override


def kill_child(word):
    (child,) = (
        p for p in psutil.Process().children() if is_running(p) and word in " ".join(p.cmdline())
    )
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # Its owner is to find it dead.


def test_a_killed_server_rebuilds_its_index_and_loses_nothing_acknowledged():
    config = ShardConfig(500, alpha=1, store="redis", key_space="k")
    with (
        closing(ShardSupervisor(config, "127.0.0.1", "t")) as supervisor,
        ReplayClient(supervisor.check().shard, token="t") as client,
    ):
        ids = np.concatenate(
            [client.add({"x": np.arange(i, i + 70)}, np.ones(70)) for i in range(0, 700, 70)]
        )
        for _ in range(2):  # The ids may straddle two pages of priorities.
            time.sleep(journal._PAGE_EVERY_S)
            client.update_priorities(ids[[300]], [499])
        client.add({"x": np.arange(700, 703)}, np.ones(3))
        before = client.stats()
        kill_child("replay_server.hosting.process")
        state = supervisor.check()
        assert (state.new_shard, state.new_store) == (True, False)
        assert [client.stats()[key] for key in ("size", "bytes")] == [500, before["bytes"]]
        sample = client.sample(20_000)
        assert set(sample.data["x"]) == set(range(203, 703))
        assert np.mean(sample.data["x"] == 300) == pytest.approx(0.5, abs=0.02)
        older = sample.data["x"] < 700
        assert (sample.ids[older] == ids[sample.data["x"][older]]).all()
        client._sequence -= 1  # As if the answer to the last insert had been lost
        client.add({"x": np.arange(700, 703)}, np.ones(3))
        assert client.stats()["repeated_inserts"] == 1


def test_a_full_redis_costs_the_oldest_items_but_never_most():
    rng = np.random.default_rng(0)
    with (
        servers.users_redis() as (port, _),
        servers.replay(redis_url=f"redis://127.0.0.1:{port}", capacity=10**4) as client,
    ):
        direct, numbers = redis.Redis(port=port), itertools.count()

        def add():
            client.add({"n": [next(numbers)] * 10, "noise": rng.random((10, 500))})

        for _ in range(100):
            add()
        direct.config_set("maxmemory", direct.info("memory")["used_memory"])
        for _ in range(50):
            add()
        stats = client.stats()
        assert stats["lost"] == 1500 - stats["size"] > 0
        assert client.sample(1000).data["n"].min() >= stats["lost"] // 10
        direct.config_set("maxmemory", 1)
        with pytest.raises(ReplayError, match="is full"):
            add()
        assert client.stats()["size"] > 400


def test_a_killed_server_whose_store_was_its_memory_is_filled_from_the_last_snapshot(tmp_path):
    with ExitStack() as stack:
        resolved, tracker = resolve(override({}, tiny("dqn", "Steady"))), Tracker(0)
        replay = RunReplay(resolved, tmp_path, "127.0.0.1", stack)
        replay.begin(None, tracker)
        client = stack.enter_context(replay.access.connect())
        client.add({"x": np.arange(30)})
        replay.save()
        client.add({"x": np.arange(30, 50)})
        wait_until(lambda: tracker.replay_metrics["replay_size"] == 50)
        next(
            p
            for p in psutil.Process().children()
            if is_running(p) and "replay_server.hosting.process" in p.cmdline()
        ).kill()
        wait_until(lambda: tracker.replay_metrics["replay_restored"] == 30)
        assert tracker.replay_metrics["replay_lost"] == 50
        assert set(client.sample(2000).data["x"]) == set(range(30))


def run_with_fault_at(step, fault, replay):
    class Vandal(Steady):
        def pay(self, action):
            if next(steps) == step:
                fault()
            return 1.0

    saved, steps = train("run", tiny("dqn", "Steady", 300), {"replay": replay}), itertools.count()
    return saved.metrics, troupe.resume("run", {"stop.steps": 1500}, env=Vandal).metrics


def test_a_private_redis_comes_back_from_the_last_checkpoint():
    saved, after = run_with_fault_at(500, lambda: kill_child("redis-server"), {"store": "redis"})
    assert (after["replay_restarts"], after["replay_restored"]) == (1, saved["replay_size"])
    assert after["replay_lost"] > saved["replay_size"] + 300
    assert after["updates"] > saved["updates"] + 50


def test_the_users_redis_is_awaited(caplog):
    def restart():
        server.kill()
        server.wait()
        Timer(4, stack.enter_context, [servers.users_redis(port=port)]).start()

    with ExitStack() as stack:
        port, server = stack.enter_context(servers.users_redis())
        replay = {"redis_url": f"redis://127.0.0.1:{port}", "store": "auto"}
        saved, after = run_with_fault_at(500, restart, replay)
        assert redis.Redis(port=port).keys() == []
    assert "training waits for it" in caplog.text
    assert (after["replay_up"], after["replay_restored"]) == (1, saved["replay_size"])
    assert after["updates"] > saved["updates"] + 40
