"""Creating, finding and ending a cluster's machines, through Ray's launcher."""

import io
import json
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import quote

from actors.errors import InputError, RunError
from cluster.environment import environment
from cluster.launch import ray_up
from cluster.launch.machines import Cloud, Machine, delete_all
from cluster.launch.ssh import CACHE

Config = dict[str, Any]
_LAUNCHER = {"RAY_USAGE_STATS_ENABLED": "0"}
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


def doubts(config: Config) -> Iterator[str]:
    """What Ray's schema lets pass, but would cost the user."""
    settings = config["provider"]
    if settings["type"] == "aws" and "," in settings.get("availability_zone", ","):
        yield "Traffic between zones is billed. Set provider.availability_zone to one zone."
    if settings["type"] == "gcp":
        for name, each in config.get("available_node_types", {}).items():
            resources = each.get("resources", {})
            if resources.get("CPU") and "memory" not in resources:
                yield (
                    f"No node of type {name} will start for actors that set actors.memory_gb. "
                    "Add memory, in bytes, to its resources."
                )


def is_own_machines(config: Config) -> bool:
    return "head_ip" in config["provider"]


def locate_head(config: Config) -> tuple[str, Config] | None:
    """Its address and how to log in, unless the cloud has no head."""
    if is_own_machines(config):  # Ray's own record of these would not outlast a reboot.
        provider = config["provider"]
        return provider.get("external_head_ip") or provider["head_ip"], config["auth"]
    with _asking(config, InputError):
        from ray.autoscaler.sdk import bootstrap_config

        from cluster.launch.clouds import KIND_TAG
        from cluster.ray_backend.private_api import node_provider

        cloud, settings = node_provider(config), config["provider"]
        # In any state: a head whose last update failed still holds its runs.
        if not (heads := cloud.non_terminated_nodes({KIND_TAG: "head"})):
            return None
        is_inside = settings.get("use_internal_ips") and not settings.get("use_external_head_ip")
        address = (cloud.internal_ip if is_inside else cloud.external_ip)(heads[0])
        return address, bootstrap_config(config)["auth"]


def create(config: Config) -> None:
    name = quote(config.get("cluster_name", "default"), safe="")
    with environment(_LAUNCHER):
        ray_up.run(config, CACHE.expanduser() / f"up-{name}.log")


def machines(config: Config) -> list[Machine]:
    """Those that a cloud bills for."""
    if is_own_machines(config):
        return []
    with _asking(config, RunError):
        return _cloud(config).machines()


def terminate(config: Config, spared: Collection[str] = ()) -> None:
    """Not by `ray down`, which stops every Ray on the head and needs rights that the head lacks."""
    with _asking(config, RunError):
        cloud = _cloud(config)
        if is_own_machines(config):  # Only Ray's record goes, so that it sets them up afresh.
            cloud.delete([each.id for each in cloud.machines()])
        else:
            delete_all(cloud, spared)


def _cloud(config: Config) -> Cloud:
    from cluster.launch.clouds import open_cloud

    return open_cloud(config)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the log that Ray prints to stdout. Its errors go to stderr."""
    with environment(_LAUNCHER), redirect_stdout(io.StringIO()):
        logging.getLogger("ray").setLevel(logging.WARNING)
        yield


@contextmanager
def _asking(config: Config, kind: type[Exception]) -> Iterator[None]:
    with _quietly():
        try:
            yield
        except RunError:
            raise
        except Exception as error:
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
    return kind(f"Ray's provider for {cloud} failed: {error!s:.1000}")
