"""Starting a private Ray, or joining the user's cluster. Ray is imported only from here on."""

import logging
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

from actors.errors import InputError
from cluster.environment import environment
from cluster.ray_backend.fork_server import fork_server

# Ray keeps the first token that a process reads, so all of its private clusters share one.
_TOKEN = secrets.token_hex(32)

_ANSWER_TIMEOUT_S = 8.0
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_PRIVATE = {
    # Otherwise Ray swaps the loopback address for the machine's network address, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": None,
    "RAY_process_group_cleanup_enabled": "true",
    # By default a learner that never waits would leave the actors hardly any time.
    "RAY_worker_niceness": "0",
    "RAY_enable_pipe_based_agent_to_parent_health_check": "true",
    "RAY_enable_metrics_collection": "false",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(2 << 30),
}


@contextmanager
def _deaf_to_hangups() -> Iterator[None]:
    """Processes started within the block outlive the terminal, so that the run can still save."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def private_ray(
    cpus: int, gpus: int = 0, resources: dict[str, float] | None = None, is_fresh: bool = False
) -> Iterator[str]:
    """A Ray that listens on loopback only, demands a token and sends nothing out.

    Like `joined_ray`, it gives the address at which actors can reach this process.
    `is_fresh` is the fork server's.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError(
            "This process is already connected to Ray. Set cluster.address=auto to use that "
            "cluster, or call ray.shutdown() first."
        )
    with ExitStack() as stack:
        # Not under TMPDIR: Ray's socket paths must stay short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory("", "troupe-", "/tmp", True)))
        (home / "token").touch(0o600)
        (home / "token").write_text(_TOKEN)
        # Ray asks cloud metadata addresses where it runs, unless it finds this file in its home.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        token = {"RAY_AUTH_TOKEN_PATH": str(home / "token")}
        stack.enter_context(environment({**_ALWAYS, **_PRIVATE, **token}))
        launcher = stack.enter_context(fork_server(home, is_fresh))
        import ray

        from cluster.ray_backend import private_api

        stack.callback(ray.shutdown)
        # Ray puts the working folder first on its workers' path, ahead of our packages.
        own_home = environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()})
        with own_home, chdir(home), _deaf_to_hangups(), private_api.as_on_a_laptop(launcher):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                resources=resources,
                include_dashboard=False,
                dashboard_host="127.0.0.1",
                logging_level=logging.ERROR,
                _node_ip_address="127.0.0.1",
                _temp_dir=str(home),
            )
        yield "127.0.0.1"


def _answers(address: str) -> bool:
    """Ray itself would go on trying for minutes."""
    import grpc

    from cluster.ray_backend.private_api import find_address

    with suppress(ConnectionError, grpc.FutureTimeoutError):
        place = find_address(address) if address == "auto" else address
        with grpc.insecure_channel(place, [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(_ANSWER_TIMEOUT_S)
            return True
    return False


def _join(address: str) -> None:
    import ray

    if not _answers(address):
        raise InputError(
            f"cluster.address: no Ray cluster answers at {address}. Start one, correct the "
            "address, or set cluster.address=local."
        )
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        text = " ".join(str(error).split())
        if "Version mismatch" in text:
            problem = f"{text} Install the same Ray and Python, to the last digit, on every node."
        elif "token" in text.lower() or not text:  # Ray reports a refusal as a bare error.
            problem = (
                f"the cluster at {address} needs its token, and ours is wrong or missing. Copy "
                "~/.ray/auth_token from its head, or set RAY_AUTH_TOKEN."
            )
        else:
            problem = f"cannot join {address} ({text}). Run troupe on a node of that cluster."
        raise InputError(f"cluster.address: {problem}") from error


@contextmanager
def joined_ray(address: str) -> Iterator[str]:
    """A connection to a cluster that is already running, and which is left running."""
    with environment(_ALWAYS), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(address)
        yield ray.util.get_node_ip_address()
