"""Nothing that happens to the terminal, a reader, a log or an update costs training."""

import errno
import io
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import torch
from helpers import TESTS, TROUPE, last_metrics, lines, train, wait_for_updates, wait_until, words
from odd_envs import SpyLearner, SpySettings, cli, odd, seen

import troupe
from cluster.pool.protocol import Delivered, Failure, Lost
from cluster.pool.serial import SerialPool
from troupe import extend

ENDLESS = 10**12


@contextmanager
def running(run, settings, output, prefix=()):
    """The command in a session of its own. It takes over the descriptor `output`."""
    process = subprocess.Popen(
        [*prefix, TROUPE, "train", *words(settings), f"out={run}"],
        cwd=TESTS,
        env=os.environ | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    os.close(output)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def state(run):
    return json.loads((run / "status.json").read_text())["state"]


def saved(run):
    """The counters in the newest checkpoint. A resume past its limit only reads them."""
    return troupe.resume(run, {"stop.steps": 1}).metrics


def wait_for_more_updates(run, process):
    """Over two reports, so that one of them was shown after whatever has just happened."""
    for _ in range(2):
        before = last_metrics(run)["updates"]
        wait_until(lambda n=before: last_metrics(run)["updates"] > n or process.poll(), 60)
        assert process.poll() is None


def assert_all_is_saved(run, ending):
    last = last_metrics(run)
    assert state(run) == ending
    assert last["actor_restarts"] == 0
    assert saved(run)["env_steps"] == last["env_steps"] > 0


def test_a_run_that_ignores_sighup_trains_on_after_its_terminal_closes(tmp_path):
    run, (terminal, output) = tmp_path / "run", pty.openpty()
    as_nohup = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh"]
    with running(run, odd("ppo", "Plain", ENDLESS, sleep_s=0.005), output, as_nohup) as process:
        wait_for_updates(run)
        os.close(terminal)
        os.killpg(process.pid, signal.SIGHUP)
        wait_for_more_updates(run, process)
        assert cli("stop", run).exit_code == 0
        assert process.wait(60) == 0
    assert_all_is_saved(run, "stopped")


def test_ray_actors_report_to_the_terminal_and_its_closing_saves_the_run(tmp_path):
    """These share a run, since Ray takes long to start."""
    run, gate, (terminal, output) = tmp_path / "run", tmp_path / "gate", pty.openpty()
    settings = odd("ppo", "Gated", ENDLESS, gate=str(gate)) | {"env.info_keys": ["wonn"]}
    settings |= {"cluster.address": "local", "actors.count": 1, "algorithm.unroll": 256}
    shown = bytearray()
    os.set_blocking(terminal, False)

    def shows(text):
        with suppress(BlockingIOError):
            shown.extend(os.read(terminal, 1 << 16))
        return text in shown

    with running(run, settings, output) as process:
        wait_until(lambda: shows(b"first update at 1,024 steps"), 90)
        wait_until(lambda: last_metrics(run).get("steps_in_progress"), 60)
        assert last_metrics(run)["env_steps"] == 0
        gate.touch()
        wait_until(lambda: shows(b"'wonn'"), 60)
        wait_for_updates(run)
        os.close(terminal)
        os.killpg(process.pid, signal.SIGHUP)  # As the shell does, to Ray's processes too
        assert process.wait(60) == 128 + signal.SIGHUP
    assert_all_is_saved(run, "stopped")


def test_a_run_trains_on_after_its_pipe_closes_and_ctrl_c_still_saves_it(tmp_path):
    run, (reader, output) = tmp_path / "run", os.pipe()
    with running(run, odd("a2c", "Chatty", ENDLESS, sleep_s=0.005), output) as process:
        assert os.read(reader, 1)
        os.close(reader)
        wait_until(lambda: last_metrics(run) or process.poll())
        wait_for_more_updates(run, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    assert_all_is_saved(run, "stopped")


def test_a_run_finishes_although_its_reader_has_stalled(tmp_path):
    run, (reader, output) = tmp_path / "run", os.pipe()
    with os.fdopen(reader), running(run, odd("ppo", "Chatty", 1000), output) as process:
        assert process.wait(60) == 0
    assert_all_is_saved(run, "finished")


class Broken(io.StringIO):
    def write(self, text):
        raise OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.mark.parametrize("stream", [Broken(), None], ids=["failing", "missing"])
def test_python_callers_train_resume_and_sweep_without_any_output(tmp_path, monkeypatch, stream):
    settings = odd("ppo", "Chatty")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setattr(sys, "stderr", stream)
        run = train(tmp_path / "run", settings)
        resumed = troupe.resume(run.path, {"stop.steps": 300})
        swept = troupe.sweep(settings, seeds=1)
        assert sys.stdout is sys.stderr is stream
    assert resumed.metrics["env_steps"] >= 300
    assert (swept.failures, len(swept.points[0].runs)) == (0, 1)
    assert_all_is_saved(run.path, "finished")


def test_stop_fails_with_the_cause_if_the_run_cannot_be_saved(tmp_path):
    run = tmp_path / "run"

    def spoil_and_stop():
        wait_for_updates(run)
        shutil.rmtree(run / "checkpoints")
        (run / "checkpoints").touch()
        return subprocess.run([TROUPE, "stop", run], capture_output=True, text=True, timeout=60)

    with ThreadPoolExecutor() as threads:
        stopping = threads.submit(spoil_and_stop)
        with pytest.raises((troupe.RunError, OSError)):
            train(run, odd("ppo", "Plain", ENDLESS, sleep_s=0.005), {"stop.seconds": 120})
    assert stopping.result().returncode == 1
    assert "Could not write" in stopping.result().stderr


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda a, b: a[:9] + b"\0" * 20 + a[29:] + b, 1),
        (lambda a, b: b"\0" * (len(a) - 1) + b"\n" + b, 1),
        (lambda a, b: b"\0" * len(a) + b, 1),
        (lambda a, b: a[:20] + b"\0" * len(a) + b[20:], 2),
        (lambda a, b: a[:20] + b"\n" + b, 1),
        (lambda a, b: a[:20] + b"\xff\xfe" + a[22:] + b, 1),
    ],
    ids=["within", "line", "with its end", "across two", "torn", "no text"],
)
def test_a_resume_skips_only_the_damaged_lines_of_a_log(tmp_path, caplog, damage, lost):
    run = train(tmp_path / "run", odd("ppo", "Plain", 400)).path
    before, log = lines(run, "episodes"), run / "episodes.jsonl"
    rows = log.read_bytes().splitlines(keepends=True)
    middle = len(rows) // 2 - 1
    rows[middle : middle + 2] = [damage(*rows[middle : middle + 2])]
    log.write_bytes(b"".join(rows))
    resumed = troupe.resume(run, {"stop.steps": 600})
    after = lines(run, "episodes")
    assert after[: len(before) - lost] == before[:middle] + before[middle + lost :]
    assert len(after) == resumed.metrics["episodes"] - lost
    assert "episodes.jsonl is damaged" in caplog.text


class FailingLearner(SpyLearner):
    error, spoils_weights = RuntimeError(), False

    def learn_from(self, batch):
        if self.version < 3:
            return super().learn_from(batch)
        if self.spoils_weights:
            self.policy.flat.fill_(torch.nan)
        raise self.error


Failing = extend.Algorithm(SpySettings, extend.SamplingActor, FailingLearner)
FAILING = {"algorithm.name": f"{__name__}:Failing"}


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        torch.OutOfMemoryError("CUDA out of memory"),
        MemoryError(),
        SystemExit(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_in_an_update_saves_the_updates_before_it(tmp_path, monkeypatch, error):
    monkeypatch.setattr(FailingLearner, "error", error)
    with pytest.raises((type(error), troupe.RunError)):
        train(run := tmp_path / "run", odd("ppo", "Plain", ENDLESS), FAILING)
    assert state(run) == "failed"
    assert saved(run)["updates"] == len(seen) == 3


def test_the_status_names_a_cuda_error_and_not_the_hints_that_follow_it(tmp_path, monkeypatch):
    text = "CUDA error: launch failure\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
    monkeypatch.setattr(FailingLearner, "error", RuntimeError(text))
    with pytest.raises(RuntimeError):
        train(tmp_path / "run", odd("ppo", "Plain", ENDLESS), FAILING)
    assert "CUDA error: launch failure" in cli("status", tmp_path / "run").stdout


def test_weights_that_a_failed_update_has_spoilt_are_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(FailingLearner, "spoils_weights", True)
    with pytest.raises(RuntimeError):
        train(tmp_path / "run", odd("ppo", "Plain", ENDLESS), FAILING)
    for best in (False, True):
        policy = troupe.load_policy(tmp_path / "run", best=best)
        assert policy.action_probs([1.0, 1.0]).sum() == pytest.approx(1)


def test_an_actor_lost_as_the_target_score_is_reached_is_counted(tmp_path, monkeypatch, caplog):
    def poll_and_lose(*arguments, poll=SerialPool.poll):
        events = poll(*arguments)
        senders = [event.slot for event in events if isinstance(event, Delivered)]
        return events + [Lost(slot, Failure("Its process died.")) for slot in senders]

    monkeypatch.setattr(SerialPool, "poll", poll_and_lose)
    run = train(tmp_path / "run", odd("ppo", "Plain", 1000), {"actors.envs": 8, "stop.return": 4})
    assert (run.stopped_by, run.metrics["actor_restarts"]) == ("stop.return", 1)
    assert "Its process died." in caplog.text
