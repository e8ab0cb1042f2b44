"""Mirrors, and commands that resume by themselves."""

import json
import shutil
from pathlib import Path

import pytest
import servers
from helpers import lines, tiny, train

import troupe
from cluster.run import mirror


def test_a_run_whose_disk_is_lost_goes_on_from_s3(tmp_path, monkeypatch):
    settings = tiny("apex", "Clock", 400) | {"checkpoint.mirror": "s3://runs/team", "out": "a é"}
    with servers.s3(tmp_path / "s3", monkeypatch):
        first = troupe.train(settings, or_resume=True)
        episodes = lines(first.path, "episodes")
        shutil.rmtree(first.path)
        with pytest.raises(troupe.InputError, match="holds another run"):
            troupe.train(settings)
        second = troupe.train(settings | {"stop.steps": 600}, or_resume=True)
        assert lines(second.path, "episodes")[: len(episodes)] == episodes
        assert second.metrics["replay_size"] > first.metrics["replay_size"] > 300
        third = troupe.resume("s3://runs/team/a é", {"stop.steps": 800})
        assert third.path == tmp_path / "runs/a é"
        assert third.metrics["updates"] > second.metrics["updates"]
        assert len(list(tmp_path.glob("s3/runs/team/*/checkpoints/*"))) == 1
        with pytest.raises(troupe.InputError, match="this one further on"):
            troupe.resume(second.path)
        with pytest.raises(troupe.InputError, match="cannot be used"):
            troupe.train(settings | {"checkpoint.mirror": "s3://absent", "out": "b"})


def test_an_upload_that_is_cut_off_leaves_the_mirror_whole(tmp_path, monkeypatch, caplog):
    def put(remote, name, content):
        if name == "mirror.json":
            raise OSError("the network is down")
        whole(remote, name, content)

    url, whole = f"file://{tmp_path}/mirror", mirror._Remote.put
    first = train("run", tiny("ppo", "Steady", 200), {"checkpoint.mirror": url})
    with monkeypatch.context() as outage:
        outage.setattr(mirror._Remote, "put", put)
        outage.setattr(mirror, "_LAST_TRIES_S", (0, 0))
        with pytest.raises(troupe.RunError, match="its end is not in the mirror"):
            troupe.resume("run", {"stop.steps": 900})
    assert "is not up to date: the network is down" in caplog.text
    assert not Path("run/.copied").exists()
    fetched = troupe.resume(f"{url}/run", {"stop.steps": 200})
    assert fetched.metrics["env_steps"] == first.metrics["env_steps"]
    assert (
        max(line["env_steps"] for line in lines(fetched.path, "metrics"))
        == first.metrics["env_steps"]
    )
    troupe.resume("run")  # It is over, and only its mirror catches up.
    assert Path("run/.copied").exists()
    assert json.loads(Path("mirror/run/status.json").read_text())["state"] == "finished"


def test_or_resume_begins_again_only_where_nothing_can_be_lost():
    settings = tiny("ppo", "Steady", 200) | {"out": "run", "network.name": "auto"}
    Path("run").mkdir()
    Path("run/config.yaml").write_text("# A command was killed just after it wrote this.")
    updates = troupe.train(settings, or_resume=True).metrics["updates"]
    assert troupe.train(settings, or_resume=True).metrics["updates"] == updates
    shutil.rmtree("run/checkpoints")
    with pytest.raises(troupe.InputError, match="already holds a run"):
        troupe.train(settings, or_resume=True)
