"""Every use of what Ray does not promise to keep. Read it again on each upgrade of Ray."""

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
