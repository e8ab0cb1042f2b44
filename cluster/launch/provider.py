"""Creating, finding and ending a cluster's machines, through Ray's launcher."""

import json
import logging
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from actors.errors import InputError, RunError
from cluster.environment import environment

Config = dict[str, Any]
_LAUNCHER = {"RAY_USAGE_STATS_ENABLED": "0"}
_KIND = "ray-node-type"
_CLOUDS = {"aws": "aws configure", "gcp": "gcloud auth application-default login"}


def check(config: Any, name: str) -> Config:
    """Refuse what Ray's schema or troupe would, without asking any cloud."""
    from jsonschema import ValidationError

    from cluster.ray_backend.private_api import validate_cluster_file

    if not isinstance(config, dict) or not isinstance(config.get("provider"), dict):
        raise InputError(f"{name} is no Ray cluster file. `troupe template` prints one.")
    if blanks := sorted(set(re.findall(r"CHANGE_ME\w*", json.dumps(config)))):
        raise InputError(f"{name} still has {', '.join(blanks)}. Its comments say what goes there.")
    if config.get("docker"):
        raise InputError(f"{name} has a docker section, which troupe does not support. Remove it.")
    try:
        with _quietly():
            from ray.autoscaler.sdk import fillout_defaults

            validate_cluster_file(fillout_defaults(config))
    except ValidationError as error:
        where = ".".join(map(str, error.absolute_path)) or "the top level"
        raise InputError(f"{name}, at {where}: {error.message}. Correct that.") from error
    except Exception as error:
        raise _explain(config, error, InputError) from error
    return config


def is_own_machines(config: Config) -> bool:
    return "head_ip" in config["provider"]


def locate_head(config: Config) -> tuple[str, Config] | None:
    """Its address and how to log in, unless the cloud has no head."""
    if is_own_machines(config):  # Ray's own record of these would not outlast a reboot.
        provider = config["provider"]
        return provider.get("external_head_ip") or provider["head_ip"], config["auth"]
    with _launcher(config, InputError) as (sdk, _):
        cloud, settings = _provider(config), config["provider"]
        # In any state: a head whose last update failed still holds its runs.
        if not (heads := cloud.non_terminated_nodes({_KIND: "head"})):
            return None
        is_inside = settings.get("use_internal_ips") and not settings.get("use_external_head_ip")
        address = (cloud.internal_ip if is_inside else cloud.external_ip)(heads[0])
        return address, sdk.bootstrap_config(config)["auth"]


def create(config: Config) -> None:
    with _launcher(config, RunError) as (sdk, file):
        sdk.create_or_update_cluster(file, no_config_cache=True)


def terminate(config: Config) -> None:
    """Not by `ray down`, which stops every Ray on the head and needs rights that the head lacks."""
    with _launcher(config, RunError):
        cloud = _provider(config)
        for kind in ("worker", "head"):  # This may be the head.
            cloud.terminate_nodes(cloud.nodes_for_teardown({_KIND: kind}))


def _provider(config: Config) -> Any:
    from cluster.ray_backend.private_api import node_provider

    return node_provider(config)


@contextmanager
def _quietly() -> Iterator[None]:
    with environment(_LAUNCHER), redirect_stdout(sys.stderr):
        logging.getLogger("ray").setLevel(logging.WARNING)
        yield


@contextmanager
def _launcher(config: Config, kind: type[Exception]) -> Iterator[tuple[Any, str]]:
    from ray.autoscaler import sdk

    with _quietly(), tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file, ensure_ascii=False)
        file.flush()
        try:
            yield sdk, file.name
        except (Exception, SystemExit) as error:
            raise _explain(config, error, kind) from error


def _explain(config: Config, error: BaseException, kind: type[Exception]) -> Exception:
    cloud = config["provider"].get("type")
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    if cloud in _CLOUDS and any(isinstance(each, ImportError) for each in chain):
        return InputError(f"The {cloud} launcher is not installed. Install troupe's {cloud} extra.")
    if cloud in _CLOUDS and re.search(
        "Credentials|ExpiredToken|AuthFailure|RefreshError", repr(chain)
    ):
        return InputError(f"There are no valid credentials for {cloud}. Run: {_CLOUDS[cloud]}")
    return kind(f"Ray's launcher failed: {error!s:.1000}")
