"""Sending a run to a cluster: a new one, or one that is to go on."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from actors.errors import InputError
from actors.files import SENT_FOLDERS, sent_name
from cluster import credentials
from cluster.config.validation import Tree, validate
from cluster.launch.bundles import users_files, write_job_bundle
from cluster.run import mirror
from cluster.run_folder import RunFolder, dated
from troupe import experiments, yaml_reader
from troupe.remote.clusters import Cluster
from troupe.remote.inputs import folders_to_send

_EXPERIMENT = "troupe-experiment.json"


def _within(tree: Tree, overrides: Tree) -> Tree:
    """The overrides, with the values that the tree now has in their places."""
    return {
        key: _within(tree[key], value) if isinstance(value, dict) else tree[key]
        for key, value in overrides.items()
    }


@dataclass
class Submission:
    """It checks all that can be checked here, and `send` does the rest."""

    name: str
    tree: Tree
    command: list[str]  # "{run}" stands for its folder on the head.
    overrides: Tree
    may_exist: bool  # Whether it goes on with a run of its name that the cluster has
    upload: RunFolder | None = None

    def __post_init__(self) -> None:
        # Passwords travel only as the job's variables: in no file, and on no command line.
        self.tree, lifted = credentials.lift_passwords(self.tree)
        self.overrides = _within(self.tree, experiments.override({}, self.overrides))
        with credentials.guarding(self.tree, lifted):
            self._prepare(lifted)

    def _prepare(self, lifted: dict[str, str]) -> None:
        self.experiment = given = validate(self.tree)
        given.stop.require_limit()
        if not self.name.isprintable() or self.name in ("", ".", ".."):
            raise InputError(f"out: {self.name!r} cannot name a run. Choose another.")
        self.is_mirrored, settings = bool(given.checkpoint.mirror), given.cluster.runtime_env
        self._files = users_files(given.users_modules, settings.working_dir)
        variables = settings.variables() | credentials.to_send(self.tree) | lifted
        self._runtime_env: dict[str, Any] = {"env_vars": variables}
        if pip := settings.requirements():
            self._runtime_env["pip"] = pip
        shown = credentials.lift_passwords({"pip": list(map(credentials.hide, pip))})[0]
        self._shown_pip = shown["pip"]
        self._folders = folders_to_send(given)

    @classmethod
    def new(cls, experiment: str | None, overrides: Tree, or_resume: bool) -> Submission:
        tree, stem = experiments.load(experiment)
        tree = experiments.override(tree, overrides)
        given = validate(tree)
        if or_resume and not given.out:
            raise InputError("--or-resume needs to know which run is meant. Set out to its name.")
        stem = stem or f"{given.env.id}-{given.algorithm.name}"
        command = ["train", _EXPERIMENT, "out={run}", *["--or-resume"] * or_resume]
        return cls(Path(given.out).name if given.out else dated(stem), tree, command, {}, or_resume)

    @classmethod
    def resuming(cls, cluster: Cluster, run: str, overrides: Tree) -> Submission:
        """`run` is on the cluster, or in a folder here."""
        if mirror.is_url(run):
            raise InputError(
                "To go on from a mirror, submit the experiment again with the same out and "
                "--or-resume. The head then fetches it."
            )
        folder, held = RunFolder(run), (each for each in cluster.runs() if each["holds_work"])
        known = next((each for each in held if each["name"] == folder.path.name), None)
        if not known:
            folder.require_checkpoint()
            tree = experiments.load(yaml_reader.read_config(folder.config))[0]
        elif folder.has_checkpoint() and not folder.copied.exists():
            raise InputError(
                f"{folder.path} differs from the cluster's run of that name. To send it, rename it."
            )
        else:
            tree = yaml_reader.read(cluster.head.ask("config", job_id=known["id"]), "config.yaml")
        tree, upload = experiments.override(tree, overrides), None if known else folder
        return cls(folder.path.name, tree, ["resume", "{run}"], overrides, bool(known), upload)

    def plan(self) -> Iterator[str]:
        yield f"Send {', '.join(['troupe', 'the experiment', *map(str, self._files)])}."
        for folder, _ in self._folders.values():
            yield f"Send {folder}, unless the head has that very path."
        if self.upload:
            yield f"Send the run {self.upload.path}."
        if pip := self._shown_pip:
            yield f"Install on every node: {', '.join(pip)}."
        if variables := self._runtime_env["env_vars"]:
            yield f"Set the variables {', '.join(variables)}."
        yield f"Start a Ray job that trains into ~/.troupe/runs/{self.name} on the head."

    def send(self, cluster: Cluster, down_when_done: bool) -> tuple[str, int | None]:
        """Return the job's id once it trains, and its exit status if it has ended already."""
        head = cluster.head
        job_id = head.ask(
            "create", name=self.name, ray_version=version("ray"), may_exist=self.may_exist
        )
        with tempfile.TemporaryDirectory() as scratch:
            write_job_bundle(self._files, Path(scratch))
            Path(scratch, _EXPERIMENT).write_text(
                json.dumps(self.tree, indent=1, ensure_ascii=False), "utf-8"
            )
            head.send(Path(scratch), f"~/.troupe/jobs/{job_id}/code")
        sent = f"~/.troupe/jobs/{job_id}/sent"
        for name, (folder, filters) in self._folders.items():
            if not (Path(name).is_absolute() and head.ask("has_folder", path=name)):
                head.send(folder, f"{sent}-{sent_name(name)}", "--delete", "--copy-links", *filters)
        self._runtime_env["env_vars"] |= {SENT_FOLDERS: sent}
        if self.upload:
            with self.upload.lock():
                head.send(self.upload.path, f"~/.troupe/jobs/{job_id}/run", "--exclude=.*")
                self.upload.copied.write_text(job_id)  # So that a pull may bring it up to date
        overrides = [f"{key}={json.dumps(value)}" for key, value in self.overrides.items()]
        orders = {"command": self.command, "overrides": overrides, "down_when_done": down_when_done}
        return job_id, head.ask(
            "start", job_id=job_id, orders=orders, runtime_env=self._runtime_env
        )
