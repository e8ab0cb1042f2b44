"""A cluster as the laptop sees it: bringing it up and down, and fetching its runs."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from actors.errors import InputError, RunError
from cluster.launch import node_packages, provider, wheel_check
from cluster.launch.bundles import write_node_bundle
from cluster.launch.machines import Machine, describe
from cluster.launch.ssh import CACHE, Node, NotSetUp, Unreachable, known_hosts, require_programs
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
_LISTING_DELAY_S = 3.0


class NoHead(InputError):
    """The cloud has no running head for this cluster."""


class Unsafe(InputError):
    """The head has runs that are live, or not yet pulled."""


def _say(text: str) -> None:
    if text:
        print(text, file=sys.stderr)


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
            _say("Checking that the nodes' packages will install.")
            wheel_check.require_wheels(requirements, node_packages.python_version(), self.config)
        bundle = CACHE.expanduser() / "bundle"
        write_node_bundle(bundle, requirements)
        mounts = {"~/.troupe/bundle": str(bundle)} | self.config.get("file_mounts", {})
        require_programs()
        for doubt in provider.doubts(self.config):
            _say(f"Warning: {doubt}")
        before = provider.machines(self.config)
        with self._naming_what_is_left():
            try:
                provider.create(self.config | {"file_mounts": mounts})
            except BaseException as error:  # Ctrl-C too
                self._undo_up(before, error)
                raise
            finally:
                known_hosts(self.name).unlink(missing_ok=True)
        if off := [each for each in provider.machines(self.config) if each.state == "stopped"]:
            _say(f"Warning: Until troupe down, you also pay for the disk of {describe(off)}.")

    def down(self, force: bool) -> None:
        """Return only if the cloud lists no machine of the cluster any more."""
        if found := provider.machines(self.config):
            _say(f"The cloud has {describe(found)}.")
        # Without --force, a head goes only once it has said that its runs are safe.
        unchecked = {each.id: each for each in found if each.is_head and each.state != "ending"}
        trouble = None
        try:
            self._stop_head(force)
            unchecked = {key: each for key, each in unchecked.items() if not each.is_on}
        except NoHead:
            pass
        except Unsafe:
            raise
        except (InputError, RunError) as error:
            trouble = error
        if provider.is_own_machines(self.config):
            return self._stop_own_workers(trouble, force)
        with self._naming_what_is_left():
            provider.terminate(self.config, spared=() if force else unchecked)
            if unchecked and not force:
                raise RunError(
                    "The head is kept, since it cannot be asked whether it holds runs that are not "
                    f"pulled. {trouble or 'It is stopped; to pull them, start it in the cloud.'}"
                )

    def _stop_head(self, force: bool) -> None:
        """Or its autoscaler would replace the workers."""
        with suppress(NotSetUp):
            if not force:
                self._require_safe("troupe down ends the head")
            if self.head.run("stop") and provider.is_own_machines(self.config):
                raise RunError("Stopping it failed; the output is above.")

    def _stop_own_workers(self, trouble: Exception | None, force: bool) -> None:
        if trouble and not force:
            raise trouble
        for address in self.config["provider"].get("worker_ips", ()):
            with suppress(Unreachable):  # Its Ray then ends by itself, once it misses the head.
                Node(address, self.config["auth"], self.name).run("stop")
        provider.terminate(self.config)
        if trouble:
            raise RunError(f"Ray may still be running on the head. {trouble}")

    def _undo_up(self, before: list[Machine], error: BaseException) -> None:
        """End the new machines, unless they serve an older head, which may hold runs."""
        if provider.is_own_machines(self.config):
            return
        if not isinstance(error, RunError):
            time.sleep(_LISTING_DELAY_S)  # It may have been cut off just as it asked for the head.
        older, now = {each.id for each in before}, provider.machines(self.config)
        new = [each for each in now if each.id not in older]
        if new and not any(each.is_head and each.is_on for each in now if each.id in older):
            _say(f"The set-up did not finish. Ending {describe(new)}.")
            try:
                provider.terminate(self.config, spared=older)
            except RunError as refusal:
                raise RunError(f"{error}\n{refusal}".strip()) from error

    @contextmanager
    def _naming_what_is_left(self) -> Iterator[None]:
        """However the block fails, the user learns what is still billed, and how to end it."""
        try:
            yield
        except (InputError, RunError) as error:
            raise type(error)(f"{error}\n{self._what_is_left()}".strip()) from error
        except BaseException:
            _say(self._what_is_left())
            raise

    def _what_is_left(self) -> str:
        if provider.is_own_machines(self.config):
            return ""
        command = shlex.join(["troupe", "down", str(self.file), "--force"])
        remedy = f"To end the cluster, with any runs on it: {command}"
        try:
            left = provider.machines(self.config)
        except InputError, RunError:
            return f"Machines may still be billed. {remedy}"
        return f"Still billed: {describe(left)}. {remedy}" if left else "No machine is left."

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
            raise Unsafe(
                f"These runs are not yet pulled: {', '.join(unsafe)}; and {danger}. Use troupe "
                "stop and troupe pull first, or --force."
            )
