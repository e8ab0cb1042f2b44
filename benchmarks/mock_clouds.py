"""Stand-ins for AWS, Google Cloud and a head's SSH, for the tests and `teardown.py`.

Call `isolate` first: it leaves this process a network with nothing but loopback. That takes a
process with one thread, so whatever loads NumPy is imported later.
"""

import io
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from typer.testing import CliRunner, Result
from werkzeug import Request, Response
from werkzeug.serving import make_server

from cluster.paths import DEPLOY

# The test or benchmark steers it by $HEAD_DOES, a piece of shell that sees ssh's words in $*.
_SSH = """#!/bin/sh
eval "$HEAD_DOES"
case "$*" in *"agent runs"*) echo "{\\"result\\": [$HEAD_RUNS]}" ;; esac
"""


def isolate(home: Path) -> None:
    """Enter a network namespace, with dummy credentials and a home of its own."""
    assert len(list(Path("/proc/self/task").iterdir())) == 1, "Another thread would stay outside."
    if user := os.getuid():
        group = os.getgid()
        os.unshare(os.CLONE_NEWUSER)
        for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1"}.items():
            Path("/proc/self", name).write_text(text)
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    os.unshare(os.CLONE_NEWNET)
    path = f"{home}:{os.environ['PATH']}:/usr/sbin:/sbin:{Path(sys.prefix, 'tools/bin')}"
    for name in list(os.environ):
        if re.match(r"AWS_|GOOGLE_|RAY_|\w+_PROXY", name.upper()):
            del os.environ[name]
    os.environ |= dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(home)) | {"PATH": path}
    os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    os.environ |= dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for name, text in {"ssh": _SSH, "rsync": "#!/bin/sh\n"}.items():
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    os.chdir(home)


def troupe(*words: object, head_does: str = "", head_runs: str = "") -> Result:
    """The command, in this process."""
    from troupe.cli import app

    env = {"HEAD_DOES": head_does, "HEAD_RUNS": head_runs}
    return CliRunner().invoke(app, list(map(str, words)), env=env, catch_exceptions=False)


def _serve(application: Callable[..., Iterable[bytes]]) -> str:
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    assert not routes, "Call isolate first."
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.port}"


def _cluster_file(template: str, blanks: Callable[[re.Match[str]], str]) -> dict[str, Any]:
    from troupe import yaml_reader

    text = re.sub(r"CHANGE_ME\w*", blanks, (DEPLOY / f"ray/{template}.yaml").read_text())
    config = yaml_reader.read(text, template)
    # `node.sh setup` would have `up` ask a package index.
    return config | {"head_setup_commands": ["install-all"], "worker_setup_commands": []}


class MockAws:
    """moto, with an account that has been prepared as `aws.yaml` says."""

    def __init__(self) -> None:
        import boto3
        from moto.ec2.models.instance_types import INSTANCE_TYPES
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.terminations: list[int] = []  # The number of instances in each request
        self.refusals: dict[str, str] = {}  # Error codes, by action
        os.environ["AWS_ENDPOINT_URL"] = _serve(self._answer)
        self.ec2, iam = (boto3.client(name, "us-west-2") for name in ("ec2", "iam"))
        # Ray would sleep for 30 s after making these.
        iam.create_instance_profile(InstanceProfileName="ray-autoscaler-v1")
        iam.create_role(RoleName="head", AssumeRolePolicyDocument="{}")
        iam.add_role_to_instance_profile(InstanceProfileName="ray-autoscaler-v1", RoleName="head")
        group = self.ec2.create_security_group(GroupName="troupe", Description="troupe")["GroupId"]
        self._image = self.ec2.describe_images()["Images"][0]["ImageId"]
        self.config = _cluster_file("aws", lambda b: group if "GROUP" in b[0] else self._image)
        self.file = Path("aws.yaml").absolute()
        self.file.write_text(json.dumps(self.config))
        # Ray asks for every type that there is, which takes moto seconds.
        for name in [name for name in INSTANCE_TYPES if name not in json.dumps(self.config)]:
            del INSTANCE_TYPES[name]

    def add(self, kind: str, count: int = 1, cluster: str = "troupe") -> list[str]:
        tags = {"ray-cluster-name": cluster, "ray-node-type": kind}
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        started = self.ec2.run_instances(
            ImageId=self._image,
            InstanceType="c7a.4xlarge",
            MinCount=count,
            MaxCount=count,
            TagSpecifications=[{"ResourceType": "instance", "Tags": listed}],
        )
        return [each["InstanceId"] for each in started["Instances"]]

    def left(self) -> dict[str, Any]:
        """Every instance of the account that is not terminated."""
        found = (
            i for each in self.ec2.describe_instances()["Reservations"] for i in each["Instances"]
        )
        return {each["InstanceId"]: each for each in found if each["State"]["Name"] != "terminated"}

    def reset(self) -> None:
        self.refusals.clear()
        if left := list(self.left()):
            self.ec2.terminate_instances(InstanceIds=left)
        self.terminations.clear()

    def _answer(self, environ: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        request = Request(environ, populate_request=False)
        environ["wsgi.input"] = io.BytesIO(request.get_data())
        if (action := request.form.get("Action", "")) == "TerminateInstances":
            self.terminations.append(sum(key.startswith("InstanceId") for key in request.form))
        if code := self.refusals.get(action):
            error = f"<Error><Code>{code}</Code><Message>The mock says no.</Message></Error>"
            return Response(f"<Response><Errors>{error}</Errors></Response>", 400)(environ, start)
        return self._moto(environ, start)


class MockGoogle:
    """Compute Engine's calls to list and delete VMs, behind Google's own client library."""

    _PAGE = 40
    _FILTER = re.compile(r"\((labels\.[\w-]+|status) = ([\w-]+)\)")

    def __init__(self, request_s: float = 0.0, deletion_s: float = 0.0) -> None:
        from googleapiclient import discovery

        self._request_s, self._deletion_s, self._lock = request_s, deletion_s, threading.Lock()
        self.reset()
        endpoint = {"api_endpoint": _serve(Request.application(self._answer))}
        discovery.build = partial(discovery.build, client_options=endpoint)
        self.config = _cluster_file("gcp", lambda blank: "project")
        token = {"type": "credentials_token", "credentials": "dummy"}
        self.config["provider"]["gcp_credentials"] = token
        self.file = Path("gcp.yaml").absolute()
        self.file.write_text(json.dumps(self.config))

    def add(self, kind: str, count: int = 1, cluster: str = "troupe") -> list[str]:
        names = [f"ray-{cluster}-{kind}-{os.urandom(4).hex()}-compute" for _ in range(count)]
        labels = {"ray-cluster-name": cluster, "ray-node-type": kind}
        self.vms |= {name: {"name": name, "status": "RUNNING", "labels": labels} for name in names}
        return names

    def reset(self) -> None:
        self.vms: dict[str, dict[str, Any]] = {}
        self._gone_at: dict[str, float] = {}
        self.most_in_flight = self.not_found = 0
        self.on_delete: Callable[[str], object] = lambda name: None

    def _answer(self, request: Request) -> Response:
        time.sleep(self._request_s)
        found = re.search(r"/projects/project/zones/us-central1-a/instances/?(.*)", request.path)
        with self._lock:
            if found and request.method == "DELETE":
                status, body = self._delete(found[1])
            elif found and not found[1]:
                status, body = 200, self._list(request.args)
            else:  # Such as IAM's, to which Ray turns for the head's SSH key
                status, body = 403, {"error": {"message": "Permission denied."}}
        return Response(json.dumps(body), status, content_type="application/json")

    def _list(self, query: dict[str, str]) -> dict[str, Any]:
        for name in [name for name, at in self._gone_at.items() if at <= time.monotonic()]:
            del self.vms[name], self._gone_at[name]
        wanted: dict[str, set[str]] = {}
        for field, value in self._FILTER.findall(query["filter"]):
            wanted.setdefault(field.removeprefix("labels."), set()).add(value)
        vms = [
            vm
            for name, vm in sorted(self.vms.items())
            if name > query.get("pageToken", "")
            and all((vm | vm["labels"]).get(field) in values for field, values in wanted.items())
        ]
        page = {"items": vms[: self._PAGE]} if vms else {}
        return page | ({"nextPageToken": vms[self._PAGE - 1]["name"]} if vms[self._PAGE :] else {})

    def _delete(self, name: str) -> tuple[int, dict[str, Any]]:
        self.on_delete(name)
        if name not in self.vms:
            self.not_found += 1
            return 404, {"error": {"message": f"The resource '{name}' was not found"}}
        if self.vms[name].get("deletionProtection"):
            return 400, {"error": {"message": "Resource cannot be deleted if it's protected"}}
        self.vms[name]["status"] = "STOPPING"
        self._gone_at.setdefault(name, time.monotonic() + self._deletion_s)
        self.most_in_flight = max(self.most_in_flight, len(self._gone_at))
        return 200, {"name": f"operation-{name}", "status": "RUNNING"}
