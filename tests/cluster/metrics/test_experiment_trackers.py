"""W&B offline and MLflow on a local store, both for real, and servers on loopback that are down."""

import json
import logging
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import lines, tiny, train, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import troupe
from actors.errors import InputError
from cluster.metrics import experiment_trackers, prometheus, tracker_process
from cluster.metrics.experiment_trackers import ExperimentTrackers, require_trackers
from cluster.metrics.tensorboard import TensorBoardLog
from cluster.run_folder import RunFolder


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(),  # A database takes seconds to make.
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "no_proxy": "*",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(experiment_trackers, "CLOSE_TIMEOUT_S", 120)  # For a busy machine


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("troupe"), "propagate", True)
    return lambda: [message for message in caplog.messages if "tracker is behind" in message]


@pytest.fixture
def server(monkeypatch):
    """MLflow's server. It refuses connections, or after `listen` leaves them unanswered."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield port


def wandb_records(path, kind):
    """Read W&B's file, a LevelDB log: blocks of 32 KiB, holding pieces with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole, records = path.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        _, size, piece = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if piece in (1, 4):  # A whole record, or its last piece
            records.append(Record.FromString(whole))
            whole = b""
        if (left := -at % 32768) < 7:
            at += left
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.filterwarnings("ignore:codecs.open:DeprecationWarning")  # In MLflow
def test_a_resume_continues_the_tracked_run_in_both_trackers(warnings, capfd):
    import mlflow

    def log_odd_name(event):
        event.log({"level (of 5)": 2})

    settings = tiny("ppo", "Steady", 256) | {"metrics.trackers": ["wandb", "mlflow"]}
    troupe.train(settings | {"out": "run"}, callbacks=[log_odd_name])
    first = lines("run", "metrics")[-1]
    troupe.resume("run", {"stop.steps": 512})
    last = lines("run", "metrics")[-1]
    assert warnings() == []
    assert "wandb" not in "".join(capfd.readouterr())

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("troupe").experiment_id])
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert (run.data.params["algorithm.name"], run.data.params["stop.steps"]) == ("ppo", "256")
    assert run.data.tags["stop.steps"] == "512"
    assert [v for name, v in run.data.metrics.items() if name.endswith("/level _of 5_")] == [2]
    curve = client.get_metric_history(run.info.run_id, "train/value_loss")
    ends = {(each["env_steps"], each["value_loss"]) for each in (first, last)}
    assert len(ends) == 2 and ends <= {(point.step, point.value) for point in curve}
    assert client.list_artifacts(run.info.run_id) == []

    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2
    assert {wandb_records(file, "run")[0].run_id for file in files} == {
        run.data.tags["troupe_run_id"]
    }
    for file, end, steps in zip(files, (first, last), (256, 512), strict=True):
        point = values(wandb_records(file, "history")[-1].item)
        assert point["rollout/env_steps"] == end["env_steps"]
        assert point["train/value_loss"] == end["value_loss"]
        config = values(item for each in wandb_records(file, "config") for item in each.update)
        assert config["stop"]["steps"] == steps
        assert "rollout/env_steps" in {each.step_metric for each in wandb_records(file, "metric")}
        assert [each.exit_code for each in wandb_records(file, "exit")] == [0]
        assert wandb_records(file, "files") == wandb_records(file, "artifact") == []


def test_a_tracker_that_refuses_is_reported_once_and_changes_no_weight(server, warnings):
    settings = tiny("ppo", "Steady", 256)
    runs = [
        train("tracked", settings | {"metrics.trackers": ["mlflow"]}),
        train("plain", settings),
    ]
    ends = [lines(run.path, "metrics")[-1] for run in runs]
    assert ends[0]["value_loss"] == ends[1]["value_loss"]
    (warning,) = warnings()
    assert "The mlflow tracker" in warning and "127.0.0.1" in warning
    assert "hunter2" not in warning + Path("tracked/mlflow.log").read_text()


def test_a_tracker_that_hangs_holds_up_neither_writing_nor_closing(server, warnings, monkeypatch):
    server.listen()
    monkeypatch.setattr(experiment_trackers, "CLOSE_TIMEOUT_S", 0.1)
    trackers = ExperimentTrackers(["mlflow"], RunFolder("."), "id", {}, None)
    (child,) = (each for each in psutil.Process().children() if "mlflow" in each.cmdline())
    try:
        child.send_signal(signal.SIGSTOP)  # Now even the pipe to it fills.
        for step in range(3000):
            trackers.write({"seconds": 0, "env_steps": step, "custom/" + "x" * 1000: 1})
        assert len(trackers._processes[0]._unsent) < 1.1e6
        trackers.close("finished")
    finally:
        child.kill()
    (warning,) = warnings()
    assert "in the background" in warning


def test_points_held_through_an_outage_are_bounded_and_cover_all_of_it():
    is_back, written, states, complaints = threading.Event(), [], [], []

    def connect():
        if not is_back.is_set():
            raise OSError("down")
        return SimpleNamespace(write=written.extend, close=states.append)

    sender = tracker_process.Sender(connect, complaints.append)
    wait_until(lambda: complaints)
    for step in range(10_000):
        sender.add({"step": step})
    is_back.set()
    assert sender.close("stopped", timeout_s=120)
    steps = [point["step"] for point in written]
    assert len(steps) <= tracker_process.MAX_WAITING_POINTS and steps == sorted(set(steps))
    assert {step // 1000 for step in steps} == set(range(10)) and steps[-1] == 9999
    assert (complaints[0], states) == ("OSError: down", ["stopped"])


def test_a_missing_library_is_refused_even_beside_a_folder_of_its_name(monkeypatch, tmp_path):
    (tmp_path / "wandb").mkdir()
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"troupe-rl\[wandb\]"):
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.delitem(sys.modules, "wandb", raising=False)
        require_trackers(["wandb"])


def test_tensorboard_tags_are_grouped():
    tags = {
        "env_steps": "rollout/env_steps",
        "return_mean": "rollout/return_mean",
        "eval_return_mean": "eval/return_mean",
        "value_loss": "train/value_loss",
        "seconds": "time/seconds",
        "actors": "system/actors",
        "replay_sent_bytes": "replay/sent_bytes",
        "custom/level": "custom/level",
    }
    board = TensorBoardLog(Path(), None)
    board.write({name: i for i, name in enumerate(tags)} | {"length_mean": None})
    board.close()
    events = EventAccumulator(".").Reload()
    found = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    assert found == {tag: i for i, tag in enumerate(tags.values())}


def test_wandb_syncs_the_tensorboard_events():
    program = """
import pathlib, sys, wandb
from cluster.metrics.tensorboard import TensorBoardLog
sys.modules["torch.utils.tensorboard.writer"] = None  # W&B would spend seconds importing it.
wandb.tensorboard.patch(root_logdir="run")  # With sync_tensorboard=True it guesses for 10 s.
with wandb.init():
    board = TensorBoardLog(pathlib.Path("run"), None)
    board.write({"env_steps": 64, "return_mean": 2.5})
    board.close()
"""
    Path("run").mkdir()
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    (point,) = (values(each.item) for each in wandb_records(file, "history"))
    assert (point["global_step"], point["rollout/return_mean"]) == (64, 2.5)


def test_prometheus_puts_the_names_of_custom_metrics_in_a_label():
    logged = {"a b": 1.0, "a_b": 2.0}
    tracker = SimpleNamespace(snapshot=lambda: logged, logged=logged)
    samples = [sample[:3] for family in prometheus._families(tracker) for sample in family.samples]
    assert samples == [("troupe_custom", {"key": "a b"}, 1), ("troupe_custom", {"key": "a_b"}, 2)]
