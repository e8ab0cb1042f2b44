"""A cluster as the laptop sees it: bringing it up and down, and fetching its runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from actors.errors import InputError, RunError
from cluster.launch import node_packages, provider, wheel_check
from cluster.launch.bundles import write_node_bundle
from cluster.launch.ssh import CACHE, Node, NotSetUp, Unreachable, known_hosts
from cluster.metrics.monitoring import free_port, is_listening
from cluster.run_folder import RunFolder
from troupe import yaml_reader

RemoteRun = dict[str, Any]  # As `JobFolder.describe` gives it
# Old checkpoints go once the new ones are here. What the user has put in the folder stays.
_PULL = (
    "--exclude=.*",
    "--exclude=*.tmp",
    "--delete-after",
    "--filter=R /*/*.safetensors",
    "--filter=P *",
)


class NoHead(InputError):
    """The cloud has no head for this cluster."""


class Cluster:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.config = provider.check(yaml_reader.read_file(file.expanduser()), str(file))
        self.name = self.config.get("cluster_name", "default")

    @cached_property
    def head(self) -> Node:
        if not (found := provider.locate_head(self.config)):
            raise NoHead(f"The cluster {self.name} is not up. Start it by troupe up.")
        return Node(*found, self.name)

    def plan(self) -> Iterator[str]:
        """What `up` would do."""
        config, settings = self.config, self.config["provider"]
        if provider.is_own_machines(config):
            yield f"Use the head {settings['head_ip']} and the workers {settings['worker_ips']}."
        for name, each in config.get("available_node_types", {}).items():
            most = each.get("max_workers", config.get("max_workers"))
            is_head = name == config.get("head_node_type")
            count = 1 if is_head else f"{each.get('min_workers', 0)} to {most}"
            kind = each["node_config"].get("InstanceType") or each["node_config"].get("machineType")
            yield f"Start {count} of {name} ({kind}) on {settings['type']}."
        yield "Copy troupe, its requirements and Ray's token to every node."
        if self._installs_packages():
            packages = " ".join(node_packages.requirements(self._setup_commands()))
            yield f"Install Python {node_packages.python_version()} there, with {packages}."
        for key in (key for key in config if key.endswith("commands")):
            yield from (f"Run, as {key}: {command}" for command in config[key])

    def up(self, force: bool) -> None:
        with suppress(NoHead, NotSetUp):
            if not force:
                self._require_safe("troupe up restarts Ray, and may replace the head")
        requirements = node_packages.requirements(self._setup_commands())
        if self._installs_packages():
            wheel_check.require_wheels(requirements, node_packages.python_version(), self.config)
        bundle = CACHE.expanduser() / "bundle"
        write_node_bundle(bundle, requirements)
        mounts = {"~/.troupe/bundle": str(bundle)} | self.config.get("file_mounts", {})
        provider.create(self.config | {"file_mounts": mounts})
        known_hosts(self.name).unlink(missing_ok=True)

    def down(self, force: bool) -> None:
        with suppress(NoHead, NotSetUp):
            if not force:
                self._require_safe("troupe down ends the head")
            with suppress(Unreachable):
                self.head.run("stop")  # Or its autoscaler would replace the workers.
        for address in self.config["provider"].get("worker_ips", ()):
            with suppress(Unreachable):  # Its Ray then ends by itself, once it misses the head.
                Node(address, self.config["auth"], self.name).run("stop")
        provider.terminate(self.config)

    def runs(self) -> list[RemoteRun]:
        return self.head.ask("runs")

    def find(self, name: str) -> RemoteRun:
        runs = self.runs()
        if found := [run for run in runs if run["name"] == Path(name).name]:
            return found[0]
        names = ", ".join(run["name"] for run in runs) or "none"
        raise InputError(f"The cluster has no run called {name}. It has: {names}.")

    def pull(self, run: RemoteRun, folder: RunFolder) -> None:
        """Make the folder equal the run, unless it has been trained in since the last pull."""
        is_twin = folder.copied.exists() and folder.copied.read_text() == run["id"]
        if not is_twin and folder.path.exists() and any(folder.path.iterdir()):
            raise InputError(
                f"{folder.path} holds something other than an earlier pull of {run['name']}. "
                "Choose another folder by --to."
            )
        with folder.lock():
            folder.copied.write_text(run["id"])
            self.head.fetch(f"~/.troupe/jobs/{run['id']}/run", folder.path, *_PULL)
            if folder.config.exists():  # So that a resume here needs no cluster
                settings = yaml_reader.read_file(folder.config)
                settings["cluster"]["address"] = "local"
                folder.write_config(settings)
        self.head.ask("mark_pulled", job_id=run["id"], stamp=run["stamp"])

    def tunnel(self, port: int, stack: ExitStack) -> tuple[dict[str, int], Callable[[], None]]:
        """The ports here of the head's Prometheus and Grafana, and a check that they still work."""
        there = self.head.ask("ports")
        here = {name: free_port(port * (name == "prometheus")) for name in there}
        ssh = stack.enter_context(self.head.tunnel({here[name]: there[name] for name in there}))
        stack.callback(ssh.terminate)

        def check() -> None:
            if ssh.poll() is not None:
                raise RunError("The connection to the head is lost. Run the command again.")

        while not is_listening(here["prometheus"]):
            check()
            time.sleep(0.05)
        return here, check

    def _setup_commands(self) -> list[str]:
        sections = [self.config, *self.config.get("available_node_types", {}).values()]
        keys = ("setup_commands", "head_setup_commands", "worker_setup_commands")
        return [command for each in sections for key in keys for command in each.get(key, ())]

    def _installs_packages(self) -> bool:
        """Not if the nodes' image has them, and the cluster file leaves that step out."""
        return any("node.sh setup" in command for command in self._setup_commands())

    def _require_safe(self, danger: str) -> None:
        if unsafe := [
            f"{run['name']} ({run['state']})" for run in self.runs() if not run["is_safe"]
        ]:
            raise InputError(
                f"These runs are not yet pulled: {', '.join(unsafe)}; and {danger}. Use troupe "
                "stop and troupe pull first, or --force."
            )
