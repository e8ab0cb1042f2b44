"""Run folders written by releases. Never write these again: users hold ones like them.

`expected.json` has what the release itself made of each: its returns, and how the next update
changed each parameter, as a length and a projection. Parameters in another order would scramble
the optimiser's moments, and so those changes.
"""

import json
import shutil

import pytest
import torch
from helpers import TESTS

import troupe
from cluster.run_folder import RunFolder

STORED = TESTS / "stored_runs"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_acts_and_learns_as_it_did(name):
    expected, folder = EXPECTED[name], RunFolder(shutil.copytree(STORED / name, name))
    assert troupe.evaluate(name, 3).returns == pytest.approx(expected["returns"], rel=1e-3)
    if folder.best.exists():
        best = troupe.evaluate(name, 3, best=True).returns
        assert best == pytest.approx(expected["best_returns"], rel=1e-3)
    before, metrics = folder.load_checkpoint(), folder.recent_metrics()[-1]
    resumed = troupe.resume(name, {"stop.steps": metrics["env_steps"] + 1}).metrics
    assert resumed["updates"] == expected["updates"]
    assert resumed.get("replay_size") == metrics.get("replay_size")  # The one replay is full.
    after = folder.load_checkpoint()
    assert [key for key, _ in after.policy().named_parameters()] == list(expected["changes"])
    for key, pinned in expected["changes"].items():
        change = (after.weights[key] - before.weights[key]).flatten().double()
        found = change.norm(), change @ torch.arange(len(change)).double().cos()
        assert list(map(float, found)) == pytest.approx(pinned, abs=0.02 * pinned[0] + 1e-7), key


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_config_trains_a_new_run(name):
    run = troupe.train(STORED / name / "config.yaml", {"out": "again", "stop.steps": 200})
    assert run.metrics["updates"] > 0
