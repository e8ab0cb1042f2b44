"""Run folders written by releases. Never write these again: users hold ones like them."""

import json
import shutil
from pathlib import Path

import pytest

import troupe

STORED = Path(__file__).with_name("stored_runs")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_acts_as_it_did_and_resumes(name):
    shutil.copytree(STORED / name, name)
    assert troupe.evaluate(name, episodes=3).returns == pytest.approx(EXPECTED[name], rel=1e-3)
    before = json.loads(Path(name, "metrics.jsonl").read_text().splitlines()[-1])
    after = troupe.resume(name, {"stop.steps": before["env_steps"] + 1}).metrics
    if name == "apex":
        assert after["replay_size"] >= before["replay_size"] > 0
        assert after["updates"] > before["updates"]
    else:
        assert after["updates"] == before["updates"] + 1
    if Path(name, "best.safetensors").exists():
        assert troupe.evaluate(name, episodes=1, best=True).lengths[0] > 0
