"""No setting is ignored or misread, and what cannot work is refused with its cause."""

import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TESTS, last_metrics, lines, make_policy, step, train, wait_until
from odd_envs import cli, odd, seen
from ruamel.yaml import YAML
from safetensors.torch import load_file

import troupe
from learner.training.optimizer import Optimizer

STORED = TESTS / "stored_runs"


def config(run):
    return YAML(typ="safe").load(Path(run, "config.yaml"))


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "pqn", "a3c", "reinforce", "dqn", "apex"])
def test_values_learned_from_images_are_in_proportion_to_the_rewards(algorithm):
    """Without scaling, the first few steps of Adam give the same values for any reward."""
    values = []
    for reward in (1, 1024):
        settings = odd(algorithm, "PaidCue", 64, space="image", reward=reward)
        run = train(f"run{reward}", settings, {"network.precision": "float32"})
        image = np.full((20, 24, 3), [200, 0, 50], np.uint8)
        values.append(troupe.load_policy(run.path).value(image) / reward)
    assert 1 / 30 < abs(values[1] / values[0]) < 30


def test_ppo_plays_the_same_episodes_on_images_whatever_the_scale_of_the_rewards():
    played = []
    for reward in (1, 128, 1 / 128):  # Powers of two leave rounding as it is.
        run = train(f"run{reward}", odd("ppo", "PaidCue", 200, space="image", reward=reward))
        played.append([each["return"] / reward for each in lines(run.path, "episodes")])
    assert played[0] == played[1] == played[2]


def test_muon_steps_along_the_gradient_under_rmsprop_as_under_adam():
    steps = []
    for epsilon in (None, 1e-5):
        optimizer = Optimizer(policy := make_policy(), momentum=0.9, max_grad_norm=1e6)
        optimizer.rmsprop_epsilon, before = epsilon, policy.flat.clone()
        optimizer.gradient.normal_(generator=torch.Generator().manual_seed(0))
        step(optimizer, lr=0.0, muon_lr=0.1)
        steps.append(policy.flat - before)
    assert steps[0].abs().max() > 0.01
    torch.testing.assert_close(steps[1], steps[0], atol=1e-4, rtol=0)


def section(**keys):
    return {f"algorithm.{key}": value for key, value in keys.items()}


UNUSED = [  # The algorithm, a key, what leaves it without effect, and what gives it one
    ("dqn", {"momentum": 0.5}, {"optimizer": "rmsprop"}, {"optimizer": "adam"}),
    ("apex", {"rmsprop_epsilon": 0.1}, {}, {"optimizer": "rmsprop"}),
    ("dqn", {"priority_alpha": 0.3}, {}, {"prioritized": True}),
    ("apex", {"beta_start": 0.9}, {"prioritized": False}, {"prioritized": True}),
    ("dqn", {"beta_steps": 77}, {}, {"prioritized": True}),
    ("dqn", {"double_q": True}, {"target_every": None}, {"target_every": 9}),
    ("ppo", {"lr_final_share": 0.5}, {}, {"lr_decay_steps": 999}),
    ("reinforce", {"lr_final_share": 0.5}, {}, {"lr_decay_steps": 999}),
    ("a2c", {"muon_decay_steps": 999}, {"muon_lr": 0}, {"muon_lr": 1e-3}),
    ("impala", {"muon_decay_steps": 999}, {"muon_lr": 0}, {"muon_lr": 1e-3}),
]


@pytest.mark.parametrize(("algorithm", "key", "without", "needed"), UNUSED)
def test_a_key_is_refused_unless_it_has_an_effect(algorithm, key, without, needed):
    settings = odd(algorithm, "Plain") | section(**key)
    with pytest.raises(troupe.InputError, match=rf"algorithm\.{min(key)} would be ignored"):
        train("run", settings, section(**without))
    assert (
        key.items() <= config(train("run", settings, section(**needed)).path)["algorithm"].items()
    )


def test_a_runs_own_config_serves_although_it_holds_a_key_without_effect():
    run = Path(shutil.copytree(STORED / "ppo-lstm", "run"))
    stored = config(run)
    stored["algorithm"] |= {"lr_final_share": 0.5, "lr_decay_steps": None}
    YAML().dump(stored, run / "config.yaml")
    again = troupe.train(run / "config.yaml", {"out": "again", "stop.steps": 1})
    steps = again.metrics["env_steps"] + 1
    assert troupe.resume("again", {"stop.steps": steps}).metrics["env_steps"] >= steps
    with pytest.raises(troupe.InputError, match="lr_final_share would be ignored"):
        troupe.resume("again", {"algorithm.lr_final_share": 0.7})


def test_a_resume_may_switch_off_what_another_key_of_the_run_depends_on():
    train("run", odd("ppo", "Plain"), section(lr_decay_steps=999, lr_final_share=0.5))
    run = troupe.resume("run", {"algorithm.lr_decay_steps": None, "stop.steps": 200})
    assert run.metrics["lr"] == pytest.approx(3e-3)


def test_a_small_mlp_acts_in_the_precision_in_which_it_learns():
    settings = odd("ppo", "PaidCue", 400, space="far", reward=1) | {"algorithm.lr": 0.03}
    train("run", settings, {"algorithm.name": "odd_envs:Spy", "network.precision": "bfloat16"})
    gaps = [(each["log_probs"] - each["learner_log_probs"]).abs().median() for each in seen]
    assert len(gaps) > 5 and max(gaps) < 1e-6


@pytest.mark.parametrize(
    ("algorithm", "change", "score"),
    [
        ("ppo", {"env.kwargs.max_episode_steps": 2}, 2),
        ("ppo", {"env.wrappers": [{"name": "ClipReward", "kwargs": {"max_reward": 0.25}}]}, 1),
        ("ppo", {"env.kwargs.ending": "truncated"}, 4),
        ("es", {"env.kwargs.length": 3}, 3),
    ],
)
def test_a_changed_env_starts_its_score_and_best_policy_afresh(algorithm, change, score):
    settings = odd(algorithm, "Plain", 10**4, ending="terminated") | {"stop.return": 4}
    first = train("run", settings)
    best = (first.path / "best.safetensors").read_bytes()
    steps = first.metrics["env_steps"] + 500
    run = troupe.resume("run", change | {"stop.steps": steps})
    assert run.metrics["env_steps"] > first.metrics["env_steps"]
    assert run.metrics["return_mean"] == troupe.evaluate("run", 2, best=True).mean == score
    troupe.resume("run", {"stop.steps": steps + 100})
    assert [file.read_bytes() for file in run.path.glob("best-*")] == [best]


def test_a_resume_with_the_same_env_keeps_its_score_and_best_policy():
    first = train("run", odd("ppo", "Plain", 10**4, ending="terminated"), {"stop.return": 4})
    run = troupe.resume("run", {"algorithm.lr": 1e-4, "env.kwargs.ending": "terminated"})
    assert (run.stopped_by, run.metrics["env_steps"]) == ("stop.return", first.metrics["env_steps"])
    assert not list(run.path.glob("best-*"))


V2, V1 = "0::/pod/box", "4:cpu,cpuacct:/pod/box\n3:memory:/pod/box"


@pytest.fixture
def in_cgroup(tmp_path, monkeypatch):
    """Puts this process in a cgroup with these files, on a host of 96 cores."""

    def enter(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (path := tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        monkeypatch.setattr("replay_server.limits._MOUNT", tmp_path / "cgroup")
        monkeypatch.setattr("replay_server.limits._MEMBERSHIP", tmp_path / "cgroup/membership")
        monkeypatch.setattr(os, "process_cpu_count", lambda: 96)

    return enter


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (V2, {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        (V2, {"pod/cpu.max": "800000 100000", "pod/box/cpu.max": "100000 50000"}, 2),
        (V2, {"pod/box/cpu.max": "max 100000", "pod/other/cpu.max": "100000 100000"}, 96),
        (V1, {"cpu/pod/cpu.cfs_quota_us": 600000, "cpu/pod/cpu.cfs_period_us": 100000}, 6),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 96),
    ],
)
def test_the_tightest_cgroup_decides_the_number_of_cores(in_cgroup, membership, files, cores):
    in_cgroup(membership, files)
    assert f"; {cores} cores." in cli("doctor").stdout


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V2, {"pod/memory.max": 10**9, "pod/memory.stat": "anon 600000000\nfile 300000000"}),
        (V1, {"memory/pod/box/memory.limit_in_bytes": 4 * 10**8}),
    ],
)
def test_what_does_not_fit_in_the_cgroups_memory_is_refused(in_cgroup, membership, files):
    in_cgroup(membership, files)
    with pytest.raises(troupe.InputError, match=r"0\.4 GB is free"):
        train("run", odd("ppo", "Plain"), {"actors.envs": 1000, "algorithm.unroll": 10_000})


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "es"])
def test_a_run_whose_time_went_on_start_up_fails_and_says_so(algorithm):
    settings = odd(algorithm, "Plain") | {"out": "run"}
    with pytest.raises(troupe.RunError, match="before its first update: start-up"):
        troupe.train(settings, {"stop.seconds": 5}, started=time.monotonic() - 6)
    assert troupe.resume("run", {"stop.seconds": None}).metrics["updates"] > 0


@pytest.mark.parametrize(
    ("algorithm", "more", "cause"),
    [
        ("ppo", {"algorithm.batch_steps": 1e12}, "batch_steps"),
        ("dqn", {"replay.min_size": 5000}, "before its first update"),
    ],
)
def test_a_run_that_makes_no_update_exits_with_1(algorithm, more, cause):
    result = cli("train", settings=odd(algorithm, "Plain") | more)
    assert result.exit_code == 1 and cause in result.stderr


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "pqn", "a3c", "reinforce", "es"])
def test_the_batch_in_hand_trains_and_a_resume_past_the_limit_succeeds(algorithm):
    run = train("run", odd(algorithm, "Plain", steps=1), {"actors.count": 2, "actors.envs": 2})
    assert run.metrics["updates"] >= 1
    assert cli("resume", "run").exit_code == 0


def test_quoted_values_train_as_unquoted_ones_do():
    numbers = {"algorithm.lr": 0.0005, "seed": 3, "stop.steps": 1e2, "stop.return": -1e9}
    numbers |= {"actors.count": 1, "algorithm.scale_rewards": False, "algorithm.max_lag": None}
    numbers |= {"actors.resources.licence": 1, "algorithm.curiosity.weight": 0.5}
    quoted = {key: json.dumps(value) for key, value in numbers.items()}
    settings = odd("ppo", "Keeping", port="0080")
    train("plain", settings, numbers | {"network.hidden": [8, 4]})
    train("quoted", settings, quoted | {"network.hidden": ["8", "4"]})
    assert config("quoted") | {"out": None} == config("plain") | {"out": None}
    assert all(given == {"port": "0080"} for given in seen)


@pytest.mark.parametrize("text", ["nan", "inf", "0,5", "true", "", "-1"])
def test_quoted_text_that_is_no_learning_rate_is_refused(text):
    with pytest.raises(troupe.InputError, match=r"algorithm\.lr is"):
        train("run", odd("ppo", "Plain"), {"algorithm.lr": text})


def test_dqn_trains_on_large_frames_that_do_not_compress():
    settings = odd("dqn", "Noise", 16, shape=[160, 160, 3]) | {"network.max_pixels": 20 * 20}
    more = {"actors.envs": 1, "replay.capacity": 1000, "replay.min_size": 16}
    assert train("run", settings, more).metrics["updates"] > 0


def test_steps_are_counted_as_they_are_taken_and_never_twice(tmp_path):
    def open_gate():
        try:
            wait_until(lambda: last_metrics(tmp_path / "run").get("steps_in_progress"), 10)
            return last_metrics(tmp_path / "run")
        finally:
            (tmp_path / "gate").touch()

    with ThreadPoolExecutor() as threads:
        midway = threads.submit(open_gate)
        run = train("run", odd("ppo", "Gated", 1, gate="gate"))
    assert midway.result()["env_steps"] == 0 < midway.result()["steps_in_progress"]
    assert (run.metrics["env_steps"], run.metrics["steps_in_progress"]) == (52, 0)


@pytest.mark.parametrize("algorithm", ["a2c", "a3c", "ppo", "reinforce", "apex", "es"])
def test_status_advises_only_keys_that_the_run_takes(algorithm):
    run = train("run", odd(algorithm, "Plain"))
    idle = {key: 0 for key in run.metrics if key.startswith("time/")} | {"actors": 2}
    advised = set()
    for learner in ({"waiting": 9}, {"learning": 9}, {"messages": 9}):
        for actor in ({"waiting": 6, "env": 4}, {"inference": 9}):
            times = {f"time/learner_{key}": value for key, value in learner.items()}
            times |= {f"time/actor_{key}": value for key, value in actor.items()}
            first = run.metrics | idle | {"seconds": 0, "env_steps": 0, "replay_wait_seconds": 0}
            last = first | times | {"seconds": 20, "env_steps": 99}
            (run.path / "metrics.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(last)}\n")
            advice = json.loads(cli("status", "run", "--json").stdout)["advice"]
            advised |= set(re.findall(r"\b(algorithm|actors|learner|replay)\.(\w+)", advice))
    stored = config("run")
    assert advised and not {(part, key) for part, key in advised if key not in stored[part]}


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        (f"network.hidden={[16_384] * 64}", "GB"),
        ("algorithm={unroll: 100000, batch_steps: 1} actors.envs=65536", "GB"),
        ("a." * 5000 + "a=1", "levels"),
        ("env.kwargs." + "a." * 5000 + "a=1", "levels"),
        ("seed=" + "9" * 10_000, "digits"),
        ("env.kwargs.length=" + "9" * 10_000, "digits"),
        ("seed=0x" + "f" * 10_000, "digits"),
        (f'seed="{"9" * 10_000}"', "seed"),
    ],
    ids=["layers", "packet", "key", "kwargs key", "digits", "kwargs digits", "hex", "quoted"],
)
def test_an_absurd_size_is_refused_with_its_cause(word, cause):
    words = re.split(r" (?=actors)", word)
    for command in ("train", "doctor"):
        result = cli(command, "cartpole-ppo", "cluster.address=serial", *words)
        assert result.exit_code == 2 and cause in result.output and len(result.output) < 2000
    assert not Path("runs").exists()


@pytest.mark.parametrize("text", ["", "# Nothing\n", "[]", "seed: 1", "\0" * 99])
def test_a_config_that_has_lost_its_settings_is_named(text):
    run = Path(shutil.copytree(STORED / "pqn", "run"))
    (run / "config.yaml").write_text(text)
    for command in (["status", run], ["resume", run], ["plot", run, "-o", "curves.svg"]):
        result = cli(*command)
        assert result.exit_code == 2 and "config.yaml" in result.stderr


class Interrupting(torch.nn.Linear):
    """In the midst of an update it calls `interrupt`, and soon afterwards gives up."""

    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, x):
        if torch.is_grad_enabled() and len(x) > 8:
            seen.append(None)
            if len(seen) == 10:
                self.interrupt()
            assert len(seen) < 20, "The update goes on."
        return super().forward(x)


@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
@pytest.mark.parametrize("cause", ["stop.seconds", "signal"])
def test_an_endless_update_is_ended_and_saved(monkeypatch, algorithm, cause):
    def interrupt(_, now=time.monotonic):
        if cause == "signal":
            signal.raise_signal(signal.SIGTERM)
        else:
            monkeypatch.setattr(time, "monotonic", lambda: now() + 10**6)

    monkeypatch.setattr(Interrupting, "interrupt", interrupt, raising=False)
    settings = odd(algorithm, "Plain", 10**9) | {"algorithm.epochs": 1e9, "stop.seconds": 10**6}
    settings |= {"network.name": f"{__name__}:Interrupting", "out": "run"}
    assert cli("train", settings=settings).exit_code == (143 if cause == "signal" else 0)
    first, last = (load_file(f(Path("run").glob("checkpoints/0*"))) for f in (min, max))
    assert not torch.equal(*(each["weights/value_head.bias"] for each in (first, last)))


def test_recipes_are_listed_in_two_columns():
    rows = [re.fullmatch(r"(\S+ {2,})\S.*", row) for row in cli("recipes").stdout.splitlines()]
    assert all(rows) and len({len(row[1]) for row in rows}) == 1
