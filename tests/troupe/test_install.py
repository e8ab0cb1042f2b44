"""Installing: on the user's machine by the Makefile, and on a cluster's nodes by `troupe up`."""

import importlib.metadata as metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from helpers import CHECKOUT

import troupe
from cluster.launch import provider
from cluster.paths import DEPLOY
from troupe import yaml_reader
from troupe.remote.clusters import Cluster, NoHead

X86, ARM = "cp314-cp314-manylinux_2_28_x86_64", "cp314-cp314-manylinux_2_28_aarch64"


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


def another_python(path):
    """This one, which says that it is 3.15."""
    lie = "import sys; sys.version_info = (3, 15, 0)"
    script(path, f'[ "$1" = -c ] && exec "{sys.executable}" -c "{lie}; $2"')


@pytest.fixture
def make(tmp_path):
    """In a checkout of the Makefile alone, where `python3` is 3.15 and `python3.14` a dead shim."""
    for name in (".python-version", "Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, name)
    shutil.copytree(CHECKOUT / ".ci", ".ci")
    another_python("bin/python3")
    script("bin/python3.14", "exit 127")
    for name in ("bash", "cat", "dirname", "echo", "make", "mv", "touch"):
        Path("bin", name).symlink_to(shutil.which(name))
    env = {"PATH": f"{tmp_path}/bin", "HOME": str(tmp_path)}
    return lambda *words: subprocess.run(
        ["make", "install", "PIP=echo pip", *words], env=env, capture_output=True, text=True
    )


def test_without_the_right_python_make_says_how_to_get_it_and_changes_nothing(make):
    another_python(".venv/bin/python")
    result = make()
    assert result.returncode
    assert "uv python install 3.14" in result.stderr
    assert "PYTHON=python3 is not a Python 3.14" in make("PYTHON=python3").stderr
    assert [path.name for path in Path().glob(".venv*")] == [".venv"]


@pytest.mark.parametrize("source", ["uv", "pyenv"])
def test_make_finds_the_right_python_and_sets_an_older_venv_aside(make, source):
    if source == "uv":
        script("bin/uv", f'echo "{sys._base_executable}"')
        another_python(".venv/bin/python")
    else:
        script(".pyenv/versions/3.14.1/bin/python", f'exec "{sys._base_executable}" "$@"')
        Path(".venv/bin").mkdir(parents=True)
        Path(".venv/bin/python").symlink_to("removed")
    Path(".venv/extras.stamp").touch()
    if source == "uv":
        os.utime(".venv/extras.stamp", (0, 0))  # From before the checkout was updated
    result = make()
    assert result.returncode == 0, result.stderr
    assert "pip --editable" in result.stdout
    assert "box2d" not in result.stdout
    assert "version = 3.14" in Path(".venv/pyvenv.cfg").read_text()
    assert Path(".venv.old/extras.stamp").exists()
    assert "pip --editable" not in make().stdout


def test_windows_is_told_to_use_wsl(make):
    assert "Use WSL" in make("OS=Windows_NT").stderr
    code = "import sys; sys.platform = 'win32'; import troupe"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Use WSL" in result.stderr.splitlines()[-1]


def test_the_image_has_the_projects_python_and_version():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    python = (CHECKOUT / ".python-version").read_text().strip()
    assert project["requires-python"].startswith(f">={python},")
    assert f"FROM python:{python}-" in (DEPLOY / "Dockerfile").read_text()
    assert f"troupe:{project['version']}" in (DEPLOY / "rayjob.yaml").read_text()


class Laptop:
    """Its packages, an index in a folder that has a wheel of each, and a cloud that only notes."""

    def __init__(self, monkeypatch):
        self.started, self._versions = [], {}
        Path("index").mkdir()
        Path("pip.conf").write_text(
            f"[global]\nindex-url = {Path('index').absolute().as_uri()}\n"
            f"find-links = {Path('wheels').absolute()}"
        )
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(Path.cwd()))
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", Path("index").absolute().as_uri())
        monkeypatch.setenv("PIP_CONFIG_FILE", str(Path("pip.conf").absolute()))
        monkeypatch.setattr(metadata, "version", self._version)
        monkeypatch.setattr(provider, "create", self.started.append)
        monkeypatch.setattr(provider, "machines", lambda config: [])
        monkeypatch.setattr(Cluster, "runs", self._no_head)
        for each in metadata.distributions():
            self.has(each.name, each.version, "py3-none-any")
        for name in ("box2d-py", "swig", "google-api-python-client"):
            self.has(name, None)

    def has(self, name, version, *tags):
        stem = re.sub(r"[-.]", "_", name).lower()
        self._versions[stem] = version
        Path("wheels").mkdir(exist_ok=True)
        for old in Path("wheels").glob(f"{stem}-*"):
            old.unlink()
        for tag in tags:
            release = f"{stem}-{version.partition('+')[0]}"
            with zipfile.ZipFile(f"wheels/{release}-{tag}.whl", "w") as wheel:
                fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {release.split('-')[1]}"
                wheel.writestr(f"{release}.dist-info/METADATA", fields)

    def up(self, template="aws", change=lambda config: None):
        """Gives the nodes' requirements."""
        text = re.sub(r"CHANGE_ME\w*", "127.0.0.1", (DEPLOY / f"ray/{template}.yaml").read_text())
        change(config := yaml_reader.read(text, template))
        Path("cluster.yaml").write_text(json.dumps(config))
        Cluster(Path("cluster.yaml")).up(force=False)
        self.bundle = Path(self.started[-1]["file_mounts"]["~/.troupe/bundle"])
        return (self.bundle / "requirements.txt").read_text()

    def _version(self, name):
        if version := self._versions.get(re.sub(r"[-.]", "_", name).lower()):
            return version
        raise metadata.PackageNotFoundError(name)

    def _no_head(self):
        raise NoHead


@pytest.fixture
def laptop(monkeypatch):
    return Laptop(monkeypatch)


def test_nodes_get_only_the_extras_that_the_laptop_has(laptop):
    laptop.has("torch", "2.16.0+cpu", X86)
    laptop.has("mujoco", "4.1.0", X86)
    laptop.has("envpool", None)
    listed = laptop.up()
    assert not re.search("box2d|swig|envpool|cryptography|pytest", listed)
    ray = f"ray[default]=={metadata.version('ray')}"
    assert {"torch==2.16.0", "mujoco==4.1.0", ray} <= set(listed.split())
    laptop.has("mujoco", None)
    assert not re.search("mujoco|imageio", laptop.up())


@pytest.mark.parametrize(("here", "there"), [(2, "3.14.2"), (99, "3.14.8")])
def test_nodes_get_the_laptops_python_if_conda_forge_has_it(laptop, monkeypatch, here, there):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 14, here, "final", 0))
        laptop.up("machines")
    shutil.copytree(laptop.bundle, ".troupe/bundle")
    script(".troupe/bin/micromamba", 'echo "$@"')
    script(".troupe/bin/python", "true")
    script(".troupe/env/lib/python3.11/old", "")
    setup = ["bash", ".troupe/bundle/troupe/deploy/node.sh", "setup"]
    assert f" python={there}=*_cp314 " in subprocess.check_output(setup, text=True)
    assert not Path(".troupe/env/lib/python3.11").exists()


@pytest.mark.parametrize("template", ["aws", "gcp", "machines"])
def test_a_package_with_no_wheel_is_named_before_any_machine_starts(laptop, template):
    laptop.has("swig", "4.4.0", "py3-none-any")
    laptop.has("box2d-py", "2.3.8", "cp37-cp37m-manylinux1_x86_64")
    with pytest.raises(troupe.InputError, match="could not install box2d-py from wheels") as error:
        laptop.up(template)
    assert laptop.started == []

    def follow_the_remedy(config):
        for key in ("head_setup_commands", "worker_setup_commands"):
            config[key].append(str(error.value).rpartition("with: ")[2])

    assert "box2d" not in laptop.up(template, follow_the_remedy)


@pytest.mark.parametrize(
    ("template", "key", "kind"),
    [("aws", "InstanceType", "c7gn.4xlarge"), ("gcp", "machineType", "c4a-standard-16")],
)
def test_wheels_are_sought_for_each_architecture_in_the_cluster(laptop, template, key, kind):
    def arm_workers(config):
        config["available_node_types"]["actors"]["node_config"][key] = kind

    laptop.has("envpool", "1.2.7", X86)
    assert "envpool==1.2.7" in laptop.up(template)
    with pytest.raises(troupe.InputError, match=r"on aarch64, .* could not install envpool from"):
        laptop.up(template, arm_workers)
    laptop.has("envpool", "1.2.7", X86, ARM)
    assert "envpool==1.2.7" in laptop.up(template, arm_workers)


def test_an_index_that_cannot_be_read_starts_no_machine(laptop):
    shutil.rmtree("wheels")
    with pytest.raises(troupe.RunError, match="index could not be asked"):
        laptop.up()
    assert laptop.started == []
