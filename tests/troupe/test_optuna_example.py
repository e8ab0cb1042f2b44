"""The manual's Optuna example runs, and prunes."""

import re
from pathlib import Path

import optuna
from helpers import last_metrics, lines

PAGE = Path(__file__).parents[2] / "docs/sweeps.md"


def test_the_optuna_example_scores_one_trial_and_prunes_a_worse_one(monkeypatch):
    study = optuna.create_study(
        direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=1)
    )
    for lr in (3e-3, 1e-5):
        study.enqueue_trial({"lr": lr})
    monkeypatch.setattr(optuna, "create_study", lambda direction, pruner: study)
    (code,) = re.findall("```python\n(.*?)```", PAGE.read_text(), re.S)
    exec(code.replace("n_trials=20", "n_trials=2").replace("20_000", "10_000"), {})

    good, bad = study.trials
    assert (good.state.name, bad.state.name) == ("COMPLETE", "PRUNED")
    assert good.value == lines("runs/study/0", "evaluations")[-1]["mean"]
    assert last_metrics("runs/study/1")["env_steps"] < last_metrics("runs/study/0")["env_steps"]
