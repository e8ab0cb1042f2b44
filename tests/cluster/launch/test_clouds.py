"""No machine is billed for nothing: `up` and `down` against moto and a stand-in for Google's API.

The tests share one process, which has a network of its own and loads no torch.
"""

import json
import logging
import multiprocessing
import os
import re
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import pytest
from mock_clouds import MockAws, MockGoogle, isolate, troupe

pytestmark = pytest.mark.xdist_group("clouds")
UNREACHABLE = "exit 255"
SET_UP_FAILS = 'case "$*" in *install-all*) echo "No space left on device"; exit 1 ;; esac'
UNPULLED = json.dumps({"name": "big", "state": "finished", "is_safe": False})
BODIES = {}
the_aws, the_google = cache(MockAws), cache(MockGoogle)


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    context, home = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("laptop")
    with ProcessPoolExecutor(1, context, isolate, (home,)) as process:
        yield process


def on(the_cloud):
    """Run the test in the isolated process, on an account with no machines."""

    def decorate(body):
        BODIES[body.__name__] = body, the_cloud
        return lambda isolated: isolated.submit(run_body, body.__name__).result()

    return decorate


def run_body(name):
    body, the_cloud = BODIES[name]
    cloud = the_cloud()
    try:
        body(cloud)
        assert "torch" not in sys.modules
    finally:
        cloud.reset()


def expect(status, *words, **head):
    result = troupe(*words, **head)
    assert result.exit_code == status, result.stderr
    return result.stderr


def holds(text, *parts):
    assert all(part in text for part in parts), text


@on(the_aws)
def test_up_shows_steps_a_failed_update_keeps_the_head_and_down_leaves_nothing(aws):
    said = expect(0, "up", aws.file)
    assert re.findall(r"\[(\d)/5\]", said) == list("12345"), said
    assert len(said.splitlines()) == 7, said
    ((head, described),) = aws.left().items()
    assert described["Placement"]["AvailabilityZone"] == "us-west-2a"

    changed = aws.file.with_stem("changed")
    changed.write_text(json.dumps(aws.config | {"head_setup_commands": ["install-all again"]}))
    said = expect(1, "up", changed, head_does=SET_UP_FAILS)
    holds(said, f"Still billed: the head {head} (running)", f"troupe down {changed} --force")

    workers, others = aws.add("worker", 3), aws.add("head", cluster="other")
    aws.ec2.stop_instances(InstanceIds=workers[:1])
    holds(expect(2, "down", aws.file, head_runs=UNPULLED), "not yet pulled: big")
    assert len(aws.left()) == 5
    holds(expect(0, "down", aws.file), head, f"{workers[0]} (stopped)", "troupe is down")
    assert (list(aws.left()), aws.terminations) == (others, [4])


@on(the_aws)
def test_a_failed_up_says_why_and_ends_its_head_but_not_an_older_stopped_one(aws):
    aws.ec2.stop_instances(InstanceIds=(older := aws.add("head")))
    said = expect(1, "up", aws.file, head_does=SET_UP_FAILS)
    holds(said, 'failed at "[4/5]', "\n  No space left on device\nStill billed", older[0])
    assert (list(aws.left()), aws.terminations) == (older, [1])


@on(the_aws)
def test_an_up_that_is_cut_off_ends_its_head(aws):
    said = expect(143, "up", aws.file, head_does=f"kill {os.getpid()}; sleep 60")
    holds(said, "Ending the head", "No machine is left")
    assert (aws.left(), aws.terminations) == ({}, [1])


@on(the_aws)
def test_down_ends_a_head_that_cannot_be_asked_only_by_force(aws):
    for is_stopped, cause in ((False, "Cannot reach"), (True, "It is stopped")):
        head, _ = aws.add("head"), aws.add("worker", 2)
        if is_stopped:
            aws.ec2.stop_instances(InstanceIds=head)
        said = expect(1, "down", aws.file, head_does=UNREACHABLE)
        holds(said, cause, f"Still billed: the head {head[0]}", f"troupe down {aws.file} --force")
        assert list(aws.left()) == head
        expect(0, "down", aws.file, "--force", head_does=UNREACHABLE)
        assert aws.left() == {}


@on(the_aws)
def test_down_fails_if_aws_keeps_a_machine_or_does_not_list_them(aws):
    kept, *_ = aws.add("worker", 3)
    aws.ec2.modify_instance_attribute(InstanceId=kept, DisableApiTermination={"Value": True})
    holds(expect(1, "down", aws.file), "OperationNotPermitted", f"Still billed: the worker {kept}")
    assert list(aws.left()) == [kept]
    aws.ec2.modify_instance_attribute(InstanceId=kept, DisableApiTermination={"Value": False})
    aws.refusals["DescribeInstances"] = "UnauthorizedOperation"
    holds(expect(1, "down", aws.file), "UnauthorizedOperation")


@on(the_aws)
def test_the_head_reports_a_quota_error_as_rays_autoscaler_logs_it(aws):
    from ray._private.ray_constants import LOGGER_FORMAT
    from ray.autoscaler import sdk
    from ray.autoscaler.v2.instance_manager import node_provider
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader

    from cluster.launch import autoscaler_log
    from cluster.ray_backend import private_api

    config = sdk.bootstrap_config(aws.config)
    del config["head_node"]  # As in the file that the head gets
    Path("head.yaml").write_text(json.dumps(config))
    log = Path("ray/session_latest/logs/monitor.log")
    log.parent.mkdir(parents=True)
    log.write_text(
        "2020-01-01 00:00:00,000\tINFO a.py:1 -- Failed to launch 1 nodes of type old: x\n"
    )
    handler = logging.FileHandler(log)
    handler.setFormatter(logging.Formatter(LOGGER_FORMAT))
    node_provider.logger.addHandler(handler)
    node_provider.logger.setLevel(logging.INFO)
    aws.refusals["RunInstances"] = "MaxSpotInstanceCountExceeded"
    adapter = node_provider.NodeProviderAdapter(
        private_api.node_provider(config), FileConfigReader("head.yaml", skip_content_hash=True)
    )
    adapter._launch_nodes_by_type("actors-m7a", 5, "request")
    assert autoscaler_log.recent_failures() == {
        "The autoscaler could not start nodes of type actors-m7a": (
            "(MaxSpotInstanceCountExceeded): The mock says no."
        )
    }
    agent = f'case "$*" in *agent*) exec {sys.executable} -m cluster.launch.head_agent runs ;; esac'
    aws.refusals.clear()
    aws.add("head")
    result = troupe("status", "--cluster", aws.file, head_does=f"exec 2>said; {agent}")
    assert result.stdout == "The cluster has no runs.\n"
    holds(Path("said").read_text(), "actors-m7a: (MaxSpotInstanceCountExceeded)")
    log.unlink()


@on(the_google)
def test_down_deletes_googles_vms_at_once_though_one_is_preempted_and_one_is_added(google):
    (head,), workers = google.add("head"), google.add("worker", 100)
    others = google.add("worker", cluster="other")
    google.vms[head]["status"] = "TERMINATED"

    def midway(name):
        if google.most_in_flight >= 10 and name in workers and not google.not_found:
            del google.vms[name]
            google.add("worker")

    google.on_delete = midway
    said = expect(0, "down", google.file, "--force")
    holds(said, f"the head {head} (stopped), 100 workers (running)")
    assert (list(google.vms), google.not_found, google.most_in_flight) == (others, 1, 100)


@on(the_google)
def test_down_fails_if_google_keeps_a_vm(google):
    (head,), (kept, _) = google.add("head"), google.add("worker", 2)
    google.vms[kept]["deletionProtection"] = True
    holds(expect(1, "down", google.file, "--force"), "protected", f"billed: the worker {kept}")
    assert head not in google.vms and list(google.vms) == [kept]


@on(the_aws)
def test_a_head_that_ends_its_cluster_goes_last(aws):
    aws.add("head"), aws.add("worker", 2)
    Path("ray_bootstrap_config.yaml").write_text(json.dumps(aws.config))
    runpy.run_module("cluster.launch.down_from_head", run_name="__main__")
    assert (aws.left(), aws.terminations) == ({}, [2, 1])
