"""The run folder, limits, checkpoints and resuming."""

import errno
import json
import os
import socket
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import GRADIENT_ALGORITHMS, actor_and_learner, lines, tiny, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import troupe
from cluster.pool.protocol import serve
from cluster.run_folder import RunFolder
from learner import checkpoints
from learner.algorithms.ppo import PPOLearner


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_run_folder_tells_one_story():
    run = train("a run's é $(folder)", tiny("ppo", "Steady", 600))
    last, episodes = lines(run.path, "metrics")[-1], lines(run.path, "episodes")
    assert lines(run.path, "metrics")[0]["return_mean"] is None
    assert last["env_steps"] == last["trained_steps"] == run.metrics["env_steps"] >= 600
    assert (last["episodes"], last["return_mean"], last["actors"]) == (len(episodes), 4, 1)
    assert 0 <= last["env_steps"] - 4 * len(episodes) < 4 * 4
    assert episodes[0] == {"env_steps": 52, "return": 4, "length": 4, "actor": 0}
    assert json.loads((run.path / "status.json").read_text())["state"] == "finished"
    final = EventAccumulator(str(run.path)).Reload().Scalars("rollout/return_mean")[-1]
    assert (final.step, final.value) == (last["env_steps"], 4)


def test_runs_without_out_get_folders_of_their_own():
    first, second = (troupe.train(tiny("a3c", "Steady", 1)).path for _ in range(2))
    assert first != second
    assert first.parent == second.parent == Path.cwd() / "runs"


def test_a_score_counts_only_once_every_env_could_have_played():
    settings = tiny("a3c", "Steady", 10**6, length=3) | {"algorithm.unroll": 4, "stop.return": 3}
    run = train("run", settings, {"actors.count": 3, "actors.envs": 16})
    assert (run.stopped_by, run.metrics["episodes"]) == ("stop.return", 48)


def test_metrics_keep_coming_through_a_long_update(monkeypatch):
    def slow_update(learner, batch):
        while len(lines("run", "metrics")) < 3:
            os.sched_yield()
        return {}

    monkeypatch.setattr(PPOLearner, "learn_from", slow_update)
    run = train("run", tiny("ppo", "Steady", 1))
    assert [line["updates"] for line in lines(run.path, "metrics")[1:3]] == [0, 0]


def test_a_folder_that_holds_a_run_is_left_alone():
    before = contents(train("run", tiny("a3c", "Steady", 1)).path)
    with pytest.raises(troupe.InputError, match="already holds a run"):
        train("run", tiny("ppo", "Steady", 1))
    with RunFolder("run").lock(), pytest.raises(troupe.InputError, match="Another troupe"):
        troupe.resume("run")
    for change in ({"network.hidden": [3]}, {"algorithm.name": "impala"}, {"out": "elsewhere"}):
        with pytest.raises(troupe.InputError, match="cannot change on resume"):
            troupe.resume("run", change)
    assert contents(Path("run").absolute()) == before


def test_a_port_in_use_leaves_the_folder_usable():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(troupe.InputError, match=f"cannot listen on 127.0.0.1:{port}"):
            train("run", tiny("a3c", "Steady", 1), {"metrics.port": port})
    assert train("run", tiny("a3c", "Steady", 1)).stopped_by == "stop.steps"


@pytest.mark.parametrize("algorithm", GRADIENT_ALGORITHMS)
def test_the_update_after_a_resume_equals_the_unbroken_runs(algorithm, tmp_path):
    schedule = {
        "algorithm.lr": 0.01,
        "algorithm.lr_decay_steps": 1000,
        "algorithm.lr_final_share": 0,
    }
    settings = tiny(algorithm, "Cue", length=10**6) | schedule | {"algorithm.unroll": 25}
    (actor, unbroken), (_, resumed) = (
        actor_and_learner(settings),
        actor_and_learner(settings | {"seed": 9}),
    )

    def update(*learners):
        orders = [next(learner.orders([0]))[1] for learner in learners]
        packet = serve(actor, orders[0].params, orders[0].task)
        for learner in learners:
            learner.receive(0, packet)
            learner.update()

    for _ in range(6):
        update(unbroken)
    policy = unbroken.policy
    saved = checkpoints.Checkpoint(
        policy.spec, policy.state_dict(), unbroken.state_dict(), {"config": {}}
    )
    checkpoints.save(tmp_path, saved, keep=1)
    loaded = checkpoints.load_newest(tmp_path)
    resumed.policy.load_state_dict(loaded.weights)
    resumed.load_state_dict(loaded.learner)
    assert (resumed.trained_steps, resumed.lr) == (600, pytest.approx(0.004))
    update(unbroken, resumed)
    torch.testing.assert_close(resumed.policy.state_dict(), policy.state_dict(), rtol=0, atol=0)


def test_resume_counts_on_with_other_actors_and_fresh_episodes():
    first = train("run", tiny("impala", "Clock", 300))
    assert troupe.resume("run").metrics["env_steps"] == first.metrics["env_steps"]
    second = troupe.resume("run", {"stop.steps": 900, "actors.count": 3})
    assert 900 <= second.metrics["env_steps"] < 1000
    returns = [episode["return"] for episode in lines("run", "episodes")]
    assert len(set(returns)) == len(returns) == second.metrics["episodes"]
    for key in ("seconds", "env_steps", "updates"):
        assert all(a[key] <= b[key] for a, b in pairwise(lines("run", "metrics")))


def test_resume_chooses_the_device_again_and_honours_edits_to_the_config():
    run = train("run", tiny("ppo", "Steady", 100))
    saved = checkpoints.load_newest(run.path / "checkpoints")
    saved.run["config"]["learner"]["device"] = "cuda"
    checkpoints.save(run.path / "checkpoints", saved, keep=3)
    config = run.path / "config.yaml"
    text = "device: cuda".join(config.read_text().rsplit("device: cpu", 1))  # The learner's
    config.write_text(text.replace("  steps: 100", "  steps: 400"))
    assert troupe.resume("run").metrics["env_steps"] >= 400


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_is_named_and_the_logs_are_cut_back(damage, caplog):
    whole = train("run", tiny("ppo", "Steady", 200)).metrics
    troupe.resume("run", {"stop.steps": 2000})
    newest = max(Path("run/checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    troupe.resume("run", {"stop.steps": 200})
    assert f"{newest.name} is damaged" in caplog.text
    assert max(line["env_steps"] for line in lines("run", "metrics")) == whole["env_steps"]
    assert len(lines("run", "episodes")) == whole["episodes"]


def test_a_full_disk_is_reported_and_earlier_checkpoints_stay_whole(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(train("run", tiny("ppo", "Steady", 100)).path / "checkpoints")
    monkeypatch.setattr(checkpoints, "os", SimpleNamespace(fsync=full))
    with pytest.raises(troupe.RunError, match=r"3\.safetensors: No space left"):
        troupe.resume("run", {"stop.steps": 300})
    assert contents(Path("run/checkpoints").absolute()) == before


def test_old_checkpoints_are_pruned_and_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(checkpoints, "FORMAT_VERSION", checkpoints.FORMAT_VERSION + 1)
        train("run", tiny("a3c", "Steady", 500), {"checkpoint": {"every_s": 1e-9, "keep": 2}})
    assert len(list(Path("run/checkpoints").iterdir())) == 2
    with pytest.raises(troupe.InputError, match="Upgrade troupe"):
        troupe.load_policy("run")


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_nan_is_traced_and_reaches_no_weight(field):
    with pytest.raises(troupe.RunError, match=f"(?s)Actor 0 .* {field} on step 5"):
        train("run", tiny("impala", "Faulty", fault=field))
    weights = checkpoints.load_newest(Path("run/checkpoints")).weights
    assert all(tensor.isfinite().all() for tensor in weights.values())
    assert json.loads(Path("run/status.json").read_text())["state"] == "failed"


def test_evaluation_is_seeded_and_caps_endless_episodes():
    run = train("run", tiny("a3c", "Clock", 1, length=-1))
    first, again, other = (troupe.evaluate(run.path, 20, seed, max_length=7) for seed in (0, 0, 1))
    assert first == again
    assert (first.lengths, first.capped) == ([7] * 20, 20)
    assert len({*first.returns, *other.returns}) == 40
    assert troupe.evaluate(run.path, 1).lengths == [10_000]


def test_a_nan_from_the_loss_is_traced_and_reaches_no_weight(monkeypatch):
    monkeypatch.setattr("learner.losses.value_loss", lambda values, *_: values.sum() * torch.nan)
    with pytest.raises(troupe.RunError, match=r"no longer finite, first in value_"):
        train("run", tiny("ppo", "Steady"))
    saved = checkpoints.load_newest(Path("run/checkpoints"))
    assert all(t.isfinite().all() for t in (saved.weights | saved.learner["optimizer"]).values())
