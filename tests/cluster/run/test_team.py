"""Several learners. In a serial run they are threads, which still talk through Gloo."""

import time

import numpy as np
import psutil
import pytest
import torch
from helpers import finish, last_metrics, start, tiny, train, wait_until, words

import troupe
from cluster.config.validation import validate
from cluster.paths import DEPLOY
from cluster.run import resources
from cluster.run_folder import RunFolder
from learner.algorithms.impala import ImpalaLearner
from learner.group import current_group
from learner.sources import prefetch
from replay_server.client import ReplayClient
from troupe import yaml_reader
from troupe.experiments import override
from troupe.remote.capacity import require_room_for_learners

# Five envs and episodes of random lengths, so that shares are uneven in width and in valid steps
UNEVEN = {"actors.envs": 5, "algorithm.batch_steps": 160, "network.precision": "float32"}
PARTS = {"algorithm.minibatch_steps": 40, "algorithm.epochs": 2}
CARTPOLE = {"env.id": "CartPole-v1", "env.kwargs": {}}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)


def saved(run):
    checkpoint = RunFolder(run.path).load_checkpoint()
    return {"weights": checkpoint.weights, "optimizer": checkpoint.learner["optimizer"]}


def assert_alike(one, other):
    torch.testing.assert_close(saved(one), saved(other), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "more", "count"),
    [
        ("impala", CARTPOLE | {"algorithm.max_lag": 0, "algorithm.muon_lr": 0}, 3),
        ("ppo", CARTPOLE | PARTS | {"algorithm.target_kl": 1e-3}, 2),
        ("ppo", CARTPOLE | PARTS | {"network.lstm": True, "network.lstm_size": 8}, 4),
        ("ppo", CARTPOLE | PARTS | {"algorithm.curiosity": {}}, 3),
        ("pqn", PARTS | {"env.kwargs": {"space": "image"}, "algorithm.muon_lr": 0}, 2),
        ("q_actor_critic", CARTPOLE, 2),
    ],
)
def test_any_number_of_learners_makes_the_updates_of_one(algorithm, more, count):
    settings = tiny(algorithm, "Cue") | UNEVEN | {"stop.updates": 3, "algorithm.lr": 1e-3} | more
    one, many = (train(str(n), settings, {"learner.count": n}) for n in (1, count))
    assert (many.metrics["learners"], many.metrics["learner_restarts"]) == (count, 0)
    assert many.metrics["value_loss"] == pytest.approx(one.metrics["value_loss"], rel=1e-2)
    assert_alike(one, many)


def test_learners_that_share_a_prioritised_sample_make_the_updates_of_one(monkeypatch):
    drawn, sample = [], ReplayClient.sample

    def draw_once(client, size, beta):
        """The first run's one sample, of which a learner gets its share as the replay gives it."""
        drawn.append(drawn[0] if drawn else sample(client, size, beta))
        rows = list(current_group().shares(32)[current_group().rank])
        data, ids = {k: v[rows] for k, v in drawn[0].data.items()}, drawn[0].ids[rows]
        chances = np.linspace(0.01, 0.5, 32)[rows]
        return type(drawn[0])(data, ids, np.float32((chances.min() / chances) ** beta), chances)

    monkeypatch.setattr(ReplayClient, "sample", draw_once)
    monkeypatch.setattr(prefetch, "_ITEMS_PER_FETCH", 1)
    settings = tiny("apex", "Cue") | CARTPOLE | {"stop.updates": 7}
    assert_alike(*(train(str(n), settings, {"learner.count": n}) for n in (1, 4)))


def test_a_checkpoint_resumes_under_any_number_of_learners():
    settings = tiny("ppo", "Cue", 10**6) | UNEVEN | PARTS | CARTPOLE | {"stop.updates": 2}
    runs = []
    for name, counts in {"steady": (1, 1, 1), "changing": (2, 3, 1)}.items():
        train(name, settings, {"learner.count": counts[0]})
        for updates, count in zip((4, 6), counts[1:], strict=True):
            run = troupe.resume(name, {"stop.updates": updates, "learner.count": count})
        runs.append(run)
    assert_alike(*runs)


def test_auxiliary_tasks_train_on_each_learners_own_unrolls():
    tasks = {"algorithm.auxiliary": {"reward_prediction": 1, "value_replay": 1}}
    run = train("run", tiny("impala", "Cue", 300) | tasks, {"learner.count": 2})
    assert (run.metrics["learner_restarts"], run.metrics["value_replay_loss"] > 0) == (0, True)


def sabotage(monkeypatch, fault):
    loss = ImpalaLearner.loss

    def faulty(learner, batch):
        fault(learner.version, current_group())
        return loss(learner, batch)

    monkeypatch.setattr(ImpalaLearner, "loss", faulty)


@pytest.mark.parametrize("cause", ["ZeroDivisionError", "silent for 1 s"])
def test_a_lost_learner_costs_the_update_in_flight_and_is_replaced(monkeypatch, caplog, cause):
    struck, sizes = [], []

    def strike_once(version, group):
        if group.rank == 0:
            sizes.append(group.size)
        elif version == 2 and not struck:
            struck.append(True)
            time.sleep(2) if "silent" in cause else 1 / 0

    def stop_when_whole(event):
        if event.metrics["updates"] > 3 and sizes[-1] == 2:
            event.stop()

    sabotage(monkeypatch, strike_once)
    settings = tiny("impala", "Cue", 10**7) | {"learner.count": 2, "learner.timeout_s": 1}
    run = troupe.train(settings | {"out": "run"}, callbacks=[stop_when_whole])
    assert cause in caplog.text
    assert (run.metrics["learner_restarts"], run.metrics["updates"]) == (1, len(sizes) - 1)


def test_learners_that_always_fail_end_the_run_with_the_cause(monkeypatch):
    sabotage(monkeypatch, lambda _, group: group.rank and 1 / 0)
    with pytest.raises(troupe.RunError, match=r"(?s)failed 4 times in a row.*ZeroDivisionError"):
        train("run", tiny("impala", "Cue", 10**7), {"learner.count": 2})


def test_a_batch_too_large_for_those_that_are_left_waits_for_all(monkeypatch):
    struck = []

    def fault(version, group):
        if group.size == 1:
            raise torch.OutOfMemoryError
        if group.rank and version == 1 and not struck:
            raise struck.append(True) or ValueError

    sabotage(monkeypatch, fault)
    run = train("run", tiny("impala", "Cue", 10**7), {"learner.count": 2, "stop.updates": 4})
    assert (run.stopped_by, run.metrics["learners"]) == ("stop.updates", 2)


@pytest.mark.parametrize(
    ("algorithm", "more", "message"),
    [
        *((name, {}, "no use for several") for name in ("a3c", "a2c", "reinforce", "es")),
        ("ppo", {"algorithm.batch_steps": 16}, "Raise algorithm.batch_steps to 32"),
        ("dqn", {"algorithm.batch_size": 33}, "a multiple of 2"),
        ("ppo", {"learner.threads": 5}, "need 10 cores, and this machine has 8"),
    ],
)
def test_learners_that_cannot_be_used_are_refused(tmp_path, algorithm, more, message):
    with pytest.raises(troupe.InputError, match=message):
        train("run", tiny(algorithm, "Cue") | {"learner.count": 2}, more)
    assert not (tmp_path / "run").exists()


def test_on_ray_they_keep_to_loopback_and_a_killed_one_is_replaced(tmp_path):
    settings = tiny("impala", "Cue", 10**9, sleep_s=0.001) | {"learner.count": 2, "out": "run"}
    driver = start(
        tmp_path, "train", *words(settings | {"cluster.address": "local", "actors.count": 1})
    )

    def follower_after(losses):
        def is_whole():
            now = last_metrics(tmp_path / "run")
            return (now.get("learners"), now.get("learner_restarts")) == (2, losses)

        wait_until(is_whole)
        updates = last_metrics(tmp_path / "run")["updates"]
        wait_until(lambda: last_metrics(tmp_path / "run")["updates"] > updates)
        family = psutil.Process(driver.pid).children(recursive=True)
        return next(each for each in family if "RayLearner" in " ".join(each.cmdline()))

    try:
        follower = follower_after(0)
        sockets = [*follower.net_connections(), *psutil.Process(driver.pid).net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
        follower.kill()
        follower_after(1).suspend()  # A signal must end the run all the same.
    finally:
        driver.terminate()
    result = finish(driver)
    assert result.returncode == 143, result.stderr
    assert last_metrics(tmp_path / "run")["return_mean"] > 0.9


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_learners_that_a_cluster_file_has_no_room_for_are_refused_before_any_is_rented(cloud):
    config = yaml_reader.read_file(DEPLOY / f"ray/{cloud}.yaml")

    def check(more):
        require_room_for_learners(validate(override({}, tiny("ppo", "Cue") | more)), config)

    config["available_node_types"]["learners"]["max_workers"] = 3
    check({"learner.count": 4})
    check({"learner.count": 4, "learner.device": "cpu", "learner.threads": 16})
    with pytest.raises(troupe.InputError, match=r"1 CPU and 1 GPU each.*room for 4"):
        check({"learner.count": 5, "algorithm.batch_steps": 512})
    with pytest.raises(troupe.InputError, match=r"17 CPU each.*room for 1"):
        check({"learner.count": 2, "learner.device": "cpu", "learner.threads": 17})
    with pytest.raises(troupe.InputError, match="cannot be split"):
        check({"learner.count": 2, "algorithm.batch_steps": 16})
