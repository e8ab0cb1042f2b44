"""Which return a plot shows."""

import json
from pathlib import Path

import troupe


def run(name, evaluations=()):
    Path(name).mkdir()
    Path(name, "config.yaml").write_text("{env: {id: Some-v0}, algorithm: {name: ppo}}")
    training = [{"env_steps": n, "seconds": n / 10, "return_mean": 1} for n in (10, 100)]
    scored = [{"env_steps": n, "seconds": n / 5, "mean": mean} for n, mean in evaluations]
    for file, lines in (("metrics", training), ("evaluations", scored)):
        if lines:
            Path(name, f"{file}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return name


def drawn(runs, **options):
    (axes,) = troupe.plot(runs, "curves.svg", **options).axes
    ends = [(line.get_linestyle(), *line.get_xydata()[[0, -1]].flat) for line in axes.lines]
    return axes.get_ylabel(), ends


def test_a_plot_shows_evaluations_and_says_where_it_has_only_training_returns():
    scored, old = run("scored", [(80, 6), (20, 5), (80, 7)]), run("old")
    assert drawn(scored) == ("Evaluation return", [("-", 20, 5, 80, 7)])
    assert drawn(scored, x="seconds")[1] == [("-", 4, 5, 16, 7)]
    training = "Training return (return_mean)", [("-", 10, 1, 100, 1)]
    assert drawn(old) == drawn(scored, y="return_mean") == training
    assert drawn([scored, old]) == (
        "Evaluation return\nDashed: training return (return_mean)",
        [("-", 20, 5, 80, 7), ("--", 10, 1, 100, 1)],
    )
