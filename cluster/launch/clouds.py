"""Listing and deleting machines on each cloud, with the clients of Ray's node providers.

Ray's own calls leave out stopped machines. On Google Cloud they also delete one VM at a time, and
fail at the first that has been preempted.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cluster.launch.machines import Cloud, Machine
from cluster.ray_backend import private_api

KIND_TAG, _CLUSTER_TAG = "ray-node-type", "ray-cluster-name"
_AWS_STATES = {
    "pending": "starting",
    "running": "running",
    "stopping": "stopping",
    "stopped": "stopped",
    "shutting-down": "ending",
}
# A VM that Google calls terminated is only stopped.
_GOOGLE_STATES = {"PROVISIONING": "starting", "STAGING": "starting", "TERMINATED": "stopped"}
_AWS_BATCH, _GOOGLE_THREADS, _GOOGLE_RETRIES = 1000, 32, 4


class Aws:
    def __init__(self, config: dict[str, Any]) -> None:
        self._ec2, self._name = private_api.ec2_client(config), config["cluster_name"]

    def machines(self) -> list[Machine]:
        filters = [
            {"Name": f"tag:{_CLUSTER_TAG}", "Values": [self._name]},
            {"Name": "instance-state-name", "Values": list(_AWS_STATES)},
        ]
        pages = self._ec2.get_paginator("describe_instances").paginate(Filters=filters)
        head = {"Key": KIND_TAG, "Value": "head"}
        return [
            Machine(each["InstanceId"], head in each["Tags"], _AWS_STATES[each["State"]["Name"]])
            for each in pages.search("Reservations[].Instances[]")
        ]

    def delete(self, ids: Sequence[str]) -> dict[str, str]:
        if len(ids) <= _AWS_BATCH:
            try:
                self._ec2.terminate_instances(InstanceIds=list(ids))
                return {}
            except self._ec2.exceptions.ClientError as error:
                if len(ids) == 1:
                    is_gone = error.response["Error"]["Code"] == "InvalidInstanceID.NotFound"
                    return {} if is_gone else {ids[0]: str(error)}
        # One machine that is refused fails the whole request, so narrow it down.
        return self.delete(ids[: len(ids) // 2]) | self.delete(ids[len(ids) // 2 :])


class Google:
    def __init__(self, config: dict[str, Any]) -> None:
        self._instances, settings = private_api.gce_client(config).instances(), config["provider"]
        self._zone = {"project": settings["project_id"], "zone": settings["availability_zone"]}
        self._filter = f"(labels.{_CLUSTER_TAG} = {config['cluster_name']})"

    def machines(self) -> list[Machine]:
        found, request = [], self._instances.list(**self._zone, filter=self._filter)
        while request is not None:
            page = request.execute(num_retries=_GOOGLE_RETRIES)
            for each in page.get("items", ()):
                state = _GOOGLE_STATES.get(each["status"], each["status"].lower())
                found.append(Machine(each["name"], each["labels"].get(KIND_TAG) == "head", state))
            request = self._instances.list_next(request, page)
        return found

    def delete(self, ids: Sequence[str]) -> dict[str, str]:
        with ThreadPoolExecutor(_GOOGLE_THREADS) as threads:  # Each request has its own connection.
            reasons = threads.map(self._delete, ids)
            return {name: reason for name, reason in zip(ids, reasons, strict=True) if reason}

    def _delete(self, name: str) -> str | None:
        from googleapiclient.errors import HttpError

        try:
            self._instances.delete(**self._zone, instance=name).execute(num_retries=_GOOGLE_RETRIES)
        except HttpError as error:
            return None if error.status_code == 404 else f"{error.status_code} {error.reason}"
        return None


class OtherProvider:
    """Any other of Ray's, or Ray's record of the user's own machines."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._provider = private_api.node_provider(config)

    def machines(self) -> list[Machine]:
        return [
            Machine(node, kind == "head", "running")
            for kind in ("head", "worker")
            for node in self._provider.nodes_for_teardown({KIND_TAG: kind})
        ]

    def delete(self, ids: Sequence[str]) -> dict[str, str]:
        self._provider.terminate_nodes(list(ids))
        return {}


def open_cloud(config: dict[str, Any]) -> Cloud:
    config = {"cluster_name": "default"} | config
    match config["provider"]["type"]:
        case "aws":
            return Aws(config)
        case "gcp":
            return Google(config)
    return OtherProvider(config)
