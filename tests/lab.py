"""Real Ray clusters on this machine, started by the shipped cluster file's own commands."""

import getpass
import json
import os
import re
import secrets
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from forked import Forked
from helpers import finish, is_running

from cluster.launch.bundles import write_node_bundle
from cluster.metrics.monitoring import free_port
from cluster.paths import DEPLOY
from troupe import yaml_reader

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
# Under its own type it needs a file of defaults that Ray's wheel lacks.
FAKE_PROVIDER = """
import pathlib
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments):
        if (pathlib.Path.home() / "no-quota").exists():
            raise RuntimeError("The spot quota is exceeded.")
        return super().create_node_with_resources_and_labels(*arguments)
"""
RAYLET = """
import os, sys
from ray._private import node, parameter
settings = parameter.RayParams(
    gcs_address=f"127.0.0.1:{sys.argv[1]}", node_ip_address="127.0.0.1", num_cpus=int(sys.argv[3]),
    resources={"replay": 1} if sys.argv[2] == "worker2" else {},
    object_store_memory=int(sys.argv[4]),
    temp_dir=os.environ["HOME"] + "/ray", dashboard_agent_listen_port=0,
    min_worker_port=0, max_worker_port=0,
)
node.Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
"""


def sh(*words):
    return subprocess.run(list(map(str, words)), check=True, **PIPES).stdout


def program(name):
    path = shutil.which(name)
    assert path, f"The tests need {name}. Run .ci/install-tools."
    return path


def may_make_namespaces():
    words = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    return not os.environ.get("LAB_ON_LOOPBACK") and not subprocess.run(words, **PIPES).returncode


class Lab(ExitStack):
    """`folder` is the user's, on the laptop. The head has no CPUs, and each worker `cpus`."""

    is_spoilt = False

    def __init__(self, folder, cpus=1, workers=2, store_gb=0.2):
        super().__init__()
        self.cpus, self.names = cpus, ["head", *(f"worker{n + 1}" for n in range(workers))]
        self.store_bytes = int(store_gb * 1e9)
        store = f"--object-store-memory={self.store_bytes}"
        # Ray's socket paths must stay short.
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory("", "l", "/tmp", True)))
        self.folder, self.file = folder, self.root / "cluster.yaml"
        self.config = yaml_reader.read_file(DEPLOY / "ray/machines.yaml")
        self.config |= {"cluster_name": secrets.token_hex(4), "head_setup_commands": []}
        self.config["worker_setup_commands"] = []
        self.config["head_start_ray_commands"][0] += f" --num-cpus=0 {store}"
        self.config["worker_start_ray_commands"][0] += f" --num-cpus={cpus} {store} $OPTIONS"
        (self.root / "laptop").mkdir()
        self.laptop_env = os.environ | {
            "HOME": f"{self.root}/laptop",
            "RAY_TMPDIR": f"{self.root}/laptop",
        }
        self.network = None  # A process in the laptop's network, if that is not ours
        for name in self.names:
            self._install(self.root / name)

    def _install(self, home):
        """In place of `node.sh setup`, which needs the internet: a Python with our packages."""
        (home / ".troupe/env/bin").mkdir(parents=True)
        (home / ".troupe/env/bin/python").symlink_to(sys._base_executable)
        for name in ("prometheus", "redis-server", "rsync", "ssh"):  # A login resets PATH.
            (home / ".troupe/env/bin" / name).symlink_to(program(name))
        packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": home / ".local"}))
        packages.parent.mkdir(parents=True)
        packages.symlink_to(site.getsitepackages()[0])

    def options(self, name):
        return '--resources={"replay":1}' if name == "worker2" else ""

    def start(self, *words, env=None):
        return Forked(words, self.folder, self.laptop_env | (env or {}), self.network)

    def troupe(self, *words, status=0, env=None):
        result = finish(self.start(*words, env=env))
        assert result.returncode == status, result.stderr[-6000:]
        return result

    def run_folder(self, name):
        return self.root / "head/.troupe/runs" / name


class NamespaceLab(Lab):
    """Each node has its own network, processes and files, and a real sshd. No route leads out."""

    def __init__(self, folder, **sizes):
        super().__init__(folder, **sizes)
        self.addresses = {name: f"10.77.0.{2 + i}" for i, name in enumerate(self.names)}
        key = self.root / "key"
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        self.config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
        self._fill_an_agent()
        head, *workers = self.addresses.values()
        self.config["provider"] |= {"head_ip": head, "worker_ips": workers}
        self.file.write_text(json.dumps(self.config))
        bridge = (
            "ip link add hub type bridge; ip address add 10.77.0.1/24 dev hub; ip link set hub up"
        )
        switch = self._hold(["--net"], bridge)
        self.network = switch.pid
        self._nodes = {name: self._boot(name, switch) for name in self.names}

    def _fill_an_agent(self):
        """With as many other keys as sshd allows tries."""
        socket = self.laptop_env["SSH_AUTH_SOCK"] = f"{self.root}/agent"
        agent = self.enter_context(subprocess.Popen(["ssh-agent", "-D", "-a", socket], **PIPES))
        self.callback(agent.terminate)
        agent.stdout.readline()
        for number in range(6):
            sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := f"{socket}{number}")
            sh("env", f"SSH_AUTH_SOCK={socket}", "ssh-add", key)

    def _hold(self, namespaces, script):
        """A shell in new namespaces, which runs what it is sent and ends with us."""
        words = ["unshare", *namespaces, "bash", "-e"]
        shell = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.enter_context(shell)
        self._tell(shell, f"ip link set lo up; {script}")
        return shell

    def _tell(self, shell, script):
        print(f"{script}\necho done", file=shell.stdin, flush=True)
        assert shell.stdout.readline() == "done\n"

    def _boot(self, name, switch):
        home, address = self.root / name, self.addresses[name]
        users = re.sub(
            r"^root:.*", f"root:*:0:0::{home}:/bin/bash", Path("/etc/passwd").read_text()
        )
        if not re.search(r"^sshd:", users, re.M):  # sshd drops its rights to this user's.
            users += "sshd:*:65533:65534::/var/empty:/usr/sbin/nologin\n"
        (home / "passwd").write_text(users)
        (home / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        variables = {
            "PATH": f"/usr/bin:/bin:{home}/.troupe/env/bin",  # For the far end of rsync
            "RAY_TMPDIR": home,
            "AUTOSCALER_UPDATE_INTERVAL_S": 1,
            "OPTIONS": self.options(name),
        }
        (home / "sshd").write_text(f"""
            HostKey {self.root}/key
            AuthorizedKeysFile {self.root}/key.pub
            StrictModes no
            PidFile none
            SetEnv {" ".join(f"'{key}={value}'" for key, value in variables.items())}
        """)
        hidden = [
            str(self.folder),
            *(f"{self.root}/{other}" for other in self.names if other != name),
        ]
        shell = self._hold(
            ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"],
            f"""hostname {name}; mount -t tmpfs -o mode=755 none /run
            # sshd wants an empty folder: Debian's in /run, and conda-forge's in /var.
            mkdir /run/sshd /run/var; mount --rbind /var /run/var
            mount -t tmpfs -o mode=755 none /var; ln -s /run/var/* /var; mkdir -p /var/empty
            mount --bind {home}/passwd /etc/passwd; mount --bind {home}/hosts /etc/hosts
            cd /; for hidden in {shlex.join(hidden)}; do mount -t tmpfs none "$hidden"; done
            """,
        )
        link = f"ip link add {name} type veth peer name eth0 netns {shell.pid}"
        self._tell(switch, f"{link}; ip link set {name} master hub up")
        self._tell(shell, f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        return shell

    def up(self):
        """With one of the two workers. Ray's autoscaler keeps trying to reach the other."""
        self.add("head")
        self.add("worker1")
        self.troupe("up", self.file)

    def add(self, name):
        self._tell(
            self._nodes[name], shlex.join([program("sshd"), "-f", f"{self.root}/{name}/sshd"])
        )

    def cut_off(self, name, is_cut=True):
        self._tell(self._nodes[name], f"ip link set eth0 {'down' if is_cut else 'up'}")

    def lose(self, name):
        self._nodes[name].kill()

    def processes(self, name):
        return psutil.Process(self._nodes[name].pid).children(recursive=True)


class LoopbackLab(Lab):
    """Several raylets on loopback, for which no rights are needed. `ssh` is a stand-in."""

    def __init__(self, folder, **sizes):
        super().__init__(folder, **sizes)
        self.port, token = free_port(), secrets.token_hex(16)
        self.node_env = {
            "PATH": os.environ["PATH"],
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_HEAD_IP": "127.0.0.1",
            "TROUPE_NODE_IP": "127.0.0.1",
            "TROUPE_RAY_PORT": str(self.port),
            "TROUPE_DASHBOARD_PORT": str(free_port()),
        }
        for name in self.names:
            write_node_bundle(self.root / name / ".troupe/bundle", [])
            (self.root / name / ".ray").mkdir()
            (self.root / name / ".ray/auth_token").write_text(token)
            (self.root / name / "ray_bootstrap_config.yaml").write_text("{}")
            self.callback(self.lose, name)
        self.config["auth"] = {"ssh_user": getpass.getuser()}
        self.config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
        self.file.write_text(json.dumps(self.config))
        (self.root / "head/ray_bootstrap_config.yaml").write_text(json.dumps(self.config))
        stand_in = self.root / "laptop/ssh"
        stand_in.write_text(f"""#!{sys.executable}
import os, sys
words = [word for word in sys.argv[1:] if not word.startswith("-o")]
command = " ".join(words[3 if words[0] == "-l" else 1 :])
os.execve("/bin/bash", ["bash", "-c", command], {self.env_of("head")!r})
""")
        stand_in.chmod(0o755)
        self.laptop_env["PATH"] = f"{stand_in.parent}:{os.environ['PATH']}"

    def env_of(self, name):
        home = str(self.root / name)
        return self.node_env | {"HOME": home, "RAY_TMPDIR": home, "OPTIONS": self.options(name)}

    def up(self, autoscaling=None):
        """`autoscaling` is a cluster file for Ray's fake node provider. Else one worker joins."""
        (command,) = self.config["head_start_ray_commands"]
        if autoscaling:
            (self.root / "head/ray_bootstrap_config.yaml").write_text(json.dumps(autoscaling))
        else:
            command = re.sub(r"--autoscaling-config=\S+", "", command)
        self._run("head", f"{command} --ray-client-server-port={free_port()}")
        if not autoscaling:
            self.add("worker1")

    def up_with_an_autoscaler(self, most_workers, idle_s):
        """The clouds' autoscaler, on Ray's fake node provider."""
        head_id = "f" * 51 + "00000"
        self.node_env |= {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_CLOUD_INSTANCE_ID": head_id,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id,
            "RAY_NODE_TYPE_NAME": "ray.head.default",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        (self.root / "head/.troupe/bundle/fake_cloud.py").write_text(FAKE_PROVIDER)
        provider = {
            "type": "external",
            "module": "fake_cloud.Provider",
            "gcs_address": f"127.0.0.1:{self.port}",
        }
        provider |= dict.fromkeys(
            ["disable_node_updaters", "disable_launch_config_check", "use_node_id_as_ip"], True
        )
        small = {"resources": {"CPU": self.cpus, "object_store_memory": 10**8}, "node_config": {}}
        types = {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "actors": small | {"min_workers": 0, "max_workers": most_workers},
        }
        (command,) = self.config["head_start_ray_commands"]
        self.config["head_start_ray_commands"] = [
            command.replace("autoscaler_v2=0", "autoscaler_v2=1")
        ]
        self.up(
            self.config
            | {"provider": provider, "available_node_types": types, "max_workers": most_workers}
            | {
                "cluster_synced_files": [],
                "head_node_type": "ray.head.default",
                "idle_timeout_minutes": idle_s / 60,
            }
        )

    def autoscaled_workers(self):
        return sum(p.name() == "raylet" for p in self.processes("head") if is_running(p)) - 1

    def driver_env(self):
        """With which a command on the head joins this Ray."""
        return self.env_of("head") | {"RAY_AUTH_MODE": "token"}

    def add(self, name):
        """Not by `ray start`, which lets no worker join a Ray that keeps to loopback."""
        env = self.env_of(name) | {"RAY_AUTH_MODE": "token"}
        words = [self.root / name / ".troupe/env/bin/python", "-c", RAYLET, str(self.port), name]
        words += map(str, (self.cpus, self.store_bytes))
        with (self.root / name / "log").open("w") as log:
            subprocess.run(words, env=env, cwd=self.root, stdout=log, stderr=log, check=True)

    def cut_off(self, name, is_cut=True):
        for process in self.processes(name):
            with suppress(psutil.Error):
                process.suspend() if is_cut else process.resume()

    def lose(self, name):
        for process in self.processes(name):
            with suppress(psutil.Error):
                process.kill()

    def processes(self, name):
        """Those with the node's home, which is ours alone."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.root / name):
                    found |= {process, *process.children(recursive=True)}
        return list(found)

    def _run(self, name, command):
        ports = (
            f"--dashboard-agent-listen-port={free_port()} --min-worker-port=0 --max-worker-port=0"
        )
        result = subprocess.run(
            ["bash", "-c", f"{command} {ports} --temp-dir=$HOME/ray"],
            env=self.env_of(name),
            **PIPES,
        )
        assert not result.returncode, result.stderr
