"""The files in deploy/, and what the cluster commands refuse before they reach a cluster."""

import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from helpers import command, tiny, words
from ruamel.yaml import YAML

import troupe
from cluster.launch import bundles, provider
from cluster.paths import DEPLOY
from cluster.run.resolution import resolve
from troupe import experiments
from troupe.remote.clusters import Cluster
from troupe.remote.submission import Submission


def filled_in(name):
    text = re.sub(r"CHANGE_ME\w*", "127.0.0.1", (DEPLOY / f"ray/{name}.yaml").read_text())
    Path("cluster.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    return Path("cluster.yaml")


@pytest.mark.parametrize("name", ["aws", "gcp", "machines"])
def test_a_cluster_file_passes_rays_schema_and_keeps_none_of_its_unsafe_defaults(name):
    from ray.autoscaler.sdk import fillout_defaults

    with pytest.raises(troupe.InputError, match="still has CHANGE_ME"):
        Cluster(DEPLOY / f"ray/{name}.yaml")
    cluster = Cluster(filled_in(name))
    config = fillout_defaults(cluster.config)
    assert not re.search(r"0\.0\.0\.0|ray stop|ray-wheels", json.dumps(config))
    assert config["auth_mode"] == "token"
    assert name == "machines" or config["provider"]["cache_stopped_nodes"] is False
    assert any("node.sh head" in line for line in cluster.plan())
    Path("cluster.yaml").write_text(json.dumps(cluster.config | {"max_worker": 1}))
    with pytest.raises(troupe.InputError, match="'max_worker' was unexpected"):
        Cluster(Path("cluster.yaml"))


def launches(name, bundle, count):
    """What Ray's autoscaler would start for these actors, by node type."""
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil

    config = AutoscalingConfig(Cluster(filled_in(name)).config, skip_content_hash=True)
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=config.get_node_type_configs(),
        max_num_nodes=config.get_max_num_nodes(),
        resource_requests=ResourceRequestUtil.group_by_count(
            [ResourceRequestUtil.make(bundle)] * count
        ),
    )
    started = ResourceDemandScheduler().schedule(request).to_launch
    return {each.instance_type: each.count for each in started}


def test_googles_workers_start_for_actors_that_ask_for_memory_and_aws_spreads_its_spot_types():
    assert launches("gcp", {"CPU": 1, "memory": 4e9}, 24) == {"actors": 2}
    assert sorted(launches("aws", {"CPU": 16}, 100).values()) == [25] * 4
    for name in ("aws", "gcp"):
        config = Cluster(filled_in(name)).config
        assert not list(provider.doubts(config))
        del config["provider"]["availability_zone"]
        config["available_node_types"]["actors"]["resources"].pop("memory", None)
        (doubt,) = provider.doubts(config)
        assert {"aws": "one zone", "gcp": "actors.memory_gb"}[name] in doubt


def test_a_node_refuses_a_download_with_another_checksum(tmp_path):
    bundles.write_node_bundle(tmp_path / ".troupe/bundle", [])
    (tmp_path / ".troupe/bin").mkdir()
    for name in ("bash", "chmod", "mkdir", "mv", "rm", "sha256sum", "uname"):  # No micromamba
        (tmp_path / ".troupe/bin" / name).symlink_to(shutil.which(name))
    curl = tmp_path / ".troupe/bin/curl"
    curl.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done; echo other >"$2"')
    curl.chmod(0o755)
    env = {"HOME": str(tmp_path), "PATH": str(curl.parent)}
    setup = ["bash", DEPLOY / "node.sh", "setup"]
    result = subprocess.run(setup, env=env, capture_output=True, text=True)
    assert (result.returncode, "not have the expected checksum" in result.stderr) == (1, True)
    assert not list(curl.parent.glob("micromamba*"))


def test_the_compose_file_is_valid_and_its_commands_and_the_rayjobs_resolve():
    secrets = {"RAY_AUTH_TOKEN": "a", "TROUPE_REDIS_PASSWORD": "b"}
    compose = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config"]
    services = YAML().load(subprocess.check_output(compose, env=os.environ | secrets))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
    assert [name for name, each in services.items() if "build" in each] == ["head"]
    assert all(re.fullmatch(r"troupe|.*@sha256:\w{64}", s["image"]) for s in services.values())
    job, _ = YAML().load_all(DEPLOY / "rayjob.yaml")
    spec = job["spec"]["rayClusterSpec"]
    assert spec["autoscalerOptions"]["version"] == "v2"
    run = spec["headGroupSpec"]["template"]["metadata"]["labels"]["run"]
    assert f"out=/runs/{run} " in job["spec"]["entrypoint"]
    for line in (services["head"]["command"][-1], job["spec"]["entrypoint"]):
        given = line.partition("troupe train ")[2].replace("--or-resume", "").split()
        recipe, overrides = experiments.parse_words([*given, "cluster.address=serial"])
        tree = experiments.override(experiments.load(recipe)[0], overrides)
        assert resolve(tree).experiment.metrics.port == 9464


def test_promtool_accepts_the_scrape_settings_and_the_alerts_fire():
    rules = Path(__file__).with_name("alerts_test.yml")
    for check in (
        ["check", "config", DEPLOY / "prometheus/prometheus.yml"],
        ["test", "rules", rules],
    ):
        result = subprocess.run(["promtool", *check], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_missing_cloud_credentials_are_one_message(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    result = command(tmp_path, "up", filled_in("aws"))
    assert result.returncode == 2
    assert result.stderr.endswith("no valid credentials for aws. Run: aws configure\n")


def test_an_address_with_no_ray_behind_it_is_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = {"cluster.address": f"127.0.0.1:{mute.getsockname()[1]}"}
        result = command(tmp_path, "train", *words(tiny("a3c", "Steady") | address))
    assert result.returncode == 2
    assert re.fullmatch(r"Error: cluster.address: no Ray cluster answers at .*\n", result.stderr)


def test_a_submission_takes_the_users_code_and_nothing_private(monkeypatch):
    for name in (
        "sim/__init__.py",
        "sim/map.txt",
        "notes.txt",
        ".env",
        "runs/a/status.json",
        "actors.py",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("# text")

    def sent(working_dir):
        files = bundles.users_files([], working_dir)
        return {str(place) for place, path in files.items() if path.is_relative_to(Path.cwd())}

    assert sent(None) == {"sim/__init__.py", "sim/map.txt"}
    assert sent(".") == {"sim/__init__.py", "sim/map.txt", "notes.txt"}
    with pytest.raises(troupe.InputError, match=r"env_vars\.UNSET takes its value from"):
        Submission.new("cartpole", {"cluster.runtime_env.env_vars.UNSET": None}, False)
    monkeypatch.setattr(bundles, "MAX_BYTES", 10)
    with pytest.raises(troupe.InputError, match="file_mounts"):
        Submission.new("cartpole", {}, False)


def test_a_dry_run_reaches_no_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = command(tmp_path, "submit", filled_in("machines"), "cartpole", "out=a b", "--dry-run")
    assert "trains into ~/.troupe/runs/a b" in result.stdout, result.stderr
