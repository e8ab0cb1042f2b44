"""Sweeps, plots and the doctor."""

from pathlib import Path

import numpy as np
import pytest
from helpers import lines, tiny, words
from typer.testing import CliRunner

import troupe
from troupe.cli import app
from troupe.plots import band


def cli(*arguments):
    return CliRunner().invoke(app, list(arguments))


def test_a_sweep_trains_every_point_and_seed_and_is_plotted_by_point():
    settings = words(tiny("ppo", "Steady", 200) | {"seed": 5, "out": "a $weep$"})
    grid = ["--grid", "env.kwargs.reward=[1,3]", "--grid", "network.hidden=[[4]]"]
    result = cli("sweep", *settings, *grid, "--seeds", "2")
    head, low, high = (line.split() for line in result.stdout.splitlines()[:3])
    assert head[:5] == ["env.kwargs.reward", "network.hidden", "runs", "failed", "score"]
    assert (low[:5], high[:5]) == (["1", "[4]", "2", "0", "4.00"], ["3", "[4]", "2", "0", "12.00"])
    runs = sorted(Path("a $weep$").glob("*seed=*"))
    assert [run.name[-6:] for run in runs] == ["seed=5", "seed=6"] * 2
    assert lines(runs[2], "metrics")[-1]["return_mean"] == 12

    with (runs[0] / "metrics.jsonl").open("a") as live:
        live.write('{"seconds": 9, "env_st')
    (axes,) = troupe.plot("a $weep$", "curves.svg", x="seconds").axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        f"ppo, env.kwargs.reward={reward} (2 runs)" for reward in (1, 3)
    ]
    assert [line.get_ydata()[-1] for line in axes.lines] == [4, 12]
    assert cli("plot", str(runs[0]), "-o", "one.png").exit_code == 0
    assert Path("one.png").read_bytes().startswith(b"\x89PNG")
    assert "already holds runs" in cli("sweep", *settings).stderr
    assert (
        "No run has a value for nope"
        in cli("plot", str(runs[0]), "-o", "x.png", "--y", "nope").stderr
    )


def test_a_sweep_checks_every_point_first_and_outlasts_a_failed_run():
    with pytest.raises(troupe.InputError, match=r"algorithm\.lr is 'fast'"):
        troupe.sweep(tiny("ppo", "Steady"), grid={"algorithm.lr": [1e-3, "fast"]})
    assert not Path("runs").exists()
    result = troupe.sweep(
        tiny("ppo", "Faulty", 100), grid={"env.kwargs.fault": ["raise", "no"]}, seeds=1
    )
    assert [(len(point.runs), point.failures) for point in result.points] == [(0, 1), (1, 0)]
    assert result.table().splitlines()[1].split() == ["raise", "0", "1", *"-----"]


def test_a_band_spans_the_seeds_and_keeps_those_that_ended_early():
    spread = band([np.array([[0, end], [0, top]]) for end, top in ((1, 10), (2, 4), (2, 6))])
    assert [values[-1] for values in spread] == [2, 4, 6, 10]
    assert [np.interp(1, spread.x, values) for values in spread[1:3]] == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 0, "cores"),
        ("cartpole", 0, "The same seed repeats its episodes, and another does not"),
        ("env.id=tiny_envs:Masked-v0", 0, "within its action masks"),
        ("env.id=tiny_envs:Steady-v0 env.kwargs.length=-1", 0, "No episode ended"),
        ("cartpole-dqn replay.redis_url=unix:///nowhere", 2, "cannot be used"),
        ("cartpole algorithm.gama=1", 2, "Did you mean algorithm.gamma"),
        ("env.id=tiny_envs:Unruly-v0 env.kwargs.fault=unseeded", 2, "super().reset(seed=seed)"),
        ("env.id=tiny_envs:Unruly-v0 env.kwargs.fault=bounds", 2, "holds 1, outside Box"),
        ("env.id=tiny_envs:Faulty-v0 env.kwargs.fault=observation", 2, "observation on step 5"),
        ("env.id=tiny_envs:Faulty-v0 env.kwargs.fault=raise", 2, "the simulator fell over"),
        ("env.id=tiny_envs:Steady-v0 env.info_keys=[won]", 2, "env.info_keys has 'won', but"),
    ],
)
def test_the_doctor_says_what_to_fix(arguments, status, message, monkeypatch):
    monkeypatch.setattr("actors.evaluation.env_check._MAX_STEPS", 200)
    result = cli("doctor", *arguments.split())
    assert (result.exit_code, message in result.stdout) == (status, True), result.output
    assert not list(Path().iterdir())
