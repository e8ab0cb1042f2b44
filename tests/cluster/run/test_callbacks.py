"""Hooking into training."""

import re

import pytest
from helpers import CHECKOUT, lines, tiny, train

import troupe
from cluster.run_folder import RunFolder

PAID = tiny("ppo", "", 640) | {"env.id": "scored_envs:Paid", "eval.episodes": "auto"}


def test_events_come_in_order_and_logged_metrics_are_kept(tmp_path):
    events = []

    def note(event):
        events.append((event.kind, event.metrics["updates"]))
        event.log({"twice": 2 * event.metrics["updates"]})

    more = {"out": tmp_path, "stop.updates": 3}
    run = troupe.train(PAID, more, callbacks=[note])
    last = [("evaluation", 3), ("checkpoint", 3), ("end", 3)]
    assert events == [("metrics", 1), ("metrics", 2), ("metrics", 3), *last]
    assert run.metrics["twice"] == run.history()[-1]["twice"] == 6


def test_a_named_callback_stops_the_run(tmp_path):
    run = train(tmp_path, PAID, {"callbacks": ["scored_envs:stop_at_three"]})
    assert (run.stopped_by, run.metrics["updates"], run.score) == ("callback", 3, 1)


@pytest.mark.parametrize("address", ["serial", "local"])
def test_an_attribute_reaches_training_envs_and_outlasts_a_resume(tmp_path, address):
    def promote(event):
        if event.metrics["updates"] == 2:
            event.set_env_attr("level", 7)

    more = {"out": tmp_path, "cluster.address": address, "env.wrappers": ["scored_envs:Bonus"]}
    run = troupe.train(PAID, more | {"actors.count": 1}, callbacks=[promote])
    returns = [line["return"] for line in lines(run.path, "episodes")]
    assert returns == sorted(returns) and (returns[0], returns[-1]) == (11, 17)
    assert run.score == 11  # Evaluation envs keep their level.
    troupe.resume(run.path, {"stop.steps": 900, "eval.episodes": 0})
    assert {line["return"] for line in lines(run.path, "episodes")[len(returns) :]} == {17}


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda event: 1 / 0, ZeroDivisionError, "division"),
        (lambda event: event.set_env_attr("levle", 2), troupe.InputError, "attribute 'levle'"),
        (lambda event: event.set_env_attr("level", object()), troupe.InputError, "made of"),
        (lambda event: event.log({"env_steps": 1}), troupe.InputError, "no free name"),
        (lambda event: event.log({"note": "high"}), troupe.InputError, "one number"),
    ],
)
def test_a_callback_that_fails_loses_nothing(tmp_path, act, error, message):
    def fail(event):
        if event.metrics["updates"] == 4:
            act(event)

    with pytest.raises(error, match=message):
        troupe.train(PAID, {"out": tmp_path}, callbacks=[fail])
    assert RunFolder(tmp_path).load_checkpoint().run["tally"]["updates"] == 4
    assert troupe.resume(tmp_path).stopped_by == "stop.steps"


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/callbacks.md").read_text(), re.S)
    exec(code, {})
    assert capsys.readouterr().out == "callback 15.0\n"
