"""Every use of what Ray does not promise to keep. Read it again on each upgrade of Ray."""

import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.services import canonicalize_bootstrap_address_or_die as find_address
from ray._private.state import available_resources_per_node
from ray.experimental.internal_kv import _internal_kv_del as kv_delete
from ray.experimental.internal_kv import _internal_kv_get as kv_get
from ray.experimental.internal_kv import _internal_kv_put as kv_put

__all__ = ["available_resources_per_node", "find_address", "kv_delete", "kv_get", "kv_put"]

_USUAL_START_S = 2.0
_WORKER_FLAG = "--python_worker_command="
# The raylet insists on two agents that last as long as it does. These only wait for its pipe.
_NO_AGENTS = [
    *(f"--{name}_agent_command=cat -- -" for name in ("dashboard", "runtime_env")),
    *(f"--{name}_port=-1" for name in ("metrics_agent", "metrics_export", "runtime_env_agent")),
    "--dashboard_agent_listen_port=-1",
]


@contextmanager
def as_on_a_laptop(launcher: list[str]) -> Iterator[None]:
    """Within it, Ray starts only what runs actors, and starts each worker through `launcher`."""
    # These two are read when Ray is imported, which the user's program may have done already.
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    start, start_processes = services.start_ray_process, Node.start_ray_processes

    def start_lean(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:
            worker = next(word for word in command if word.startswith(_WORKER_FLAG))
            # Its first two words only run the rest in a runtime env, and there is none.
            words = [word for word in shlex.split(worker)[2:] if word not in ("-S", "-s")]
            command = [*command, _WORKER_FLAG + shlex.join([*launcher, *words]), *_NO_AGENTS]
        elif kind == ray_constants.PROCESS_TYPE_LOG_MONITOR:  # It passes on what the envs print.
            command = [*launcher, *(word for word in command[1:] if word != "-u")]
        started = start(command, kind, **options)
        if kind == ray_constants.PROCESS_TYPE_LOG_MONITOR:  # Or its launcher would stay a zombie.
            threading.Thread(target=started.process.wait, daemon=True).start()
        return started

    def start_node(node: Any) -> None:
        """Ray would look for its raylet once, and then only a second later."""
        start_processes(node)
        deadline = time.monotonic() + _USUAL_START_S
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)

    with (
        patch.object(Node, "start_ray_processes", start_node),
        patch.object(services, "start_ray_process", start_lean),
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
        # With ray[default] installed, Ray would import its dashboard to see whether it could.
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        yield


def validate_cluster_file(config: dict[str, Any]) -> None:
    from ray.autoscaler._private.util import validate_config

    validate_config(config)


def node_provider(config: dict[str, Any]) -> Any:
    from ray.autoscaler._private.providers import _get_node_provider

    return _get_node_provider(config["provider"], config.get("cluster_name", "default"))


def ec2_client(config: dict[str, Any]) -> Any:
    """With the credentials that Ray's launcher takes for this cluster file."""
    return node_provider(config).ec2.meta.client


def gce_client(config: dict[str, Any]) -> Any:
    """Likewise, for Google's Compute Engine."""
    from ray.autoscaler._private.gcp.node import GCPNodeType

    return node_provider(config).resources[GCPNodeType.COMPUTE].resource


def on_launch_event(name: str, callback: Callable[[], None]) -> None:
    from ray.autoscaler._private.event_system import CreateClusterEvent, global_event_system

    event: Any = CreateClusterEvent[name]  # Ray's annotation asks for text, which never matches.
    global_event_system.add_callback_handler(event, lambda _: callback())
