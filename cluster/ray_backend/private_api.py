"""Every use of what Ray does not promise to keep. Read it again on each upgrade of Ray."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.services import canonicalize_bootstrap_address_or_die as find_address
from ray._private.state import available_resources_per_node
from ray.experimental.internal_kv import _internal_kv_del as kv_delete
from ray.experimental.internal_kv import _internal_kv_get as kv_get
from ray.experimental.internal_kv import _internal_kv_put as kv_put

__all__ = ["available_resources_per_node", "find_address", "kv_delete", "kv_get", "kv_put"]


def as_on_a_laptop() -> AbstractContextManager[Any]:
    # These two are read when Ray is imported, which the user's program may have done already.
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # With ray[default] installed, Ray would spend seconds on agents that serve nothing.
    return patch("ray._private.utils.get_dashboard_dependency_error", ImportError)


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
