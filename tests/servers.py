"""Real servers on loopback, for the length of a `with` block."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager

from helpers import wait_until

from replay_server.client import ReplayClient
from replay_server.private_redis import require_redis
from replay_server.shard import ShardConfig, open_shard
from replay_server.transport import serve


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def certificate():
    """A self-signed one for 127.0.0.1, as cert.pem and key.pem in the working folder."""
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{words} {files}".split(), check=True, capture_output=True)


@contextmanager
def users_redis(*options, tls=False):
    """Gives its port and its process."""
    port = free_port()
    listen = f"--port {port}"
    if tls:
        certificate()
        files = "--tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no"
        listen = f"--port 0 --tls-port {port} {files}"
    words = [require_redis(), "--bind", "127.0.0.1", "--save", "", *listen.split(), *options]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port), timeout_s=20)
            yield port, server
        finally:
            server.kill()


@contextmanager
def replay_servers(shards=1, **config):
    """Gives their addresses."""
    with ExitStack() as stack:
        configs = [
            ShardConfig(**{"capacity": 1000, "seed": seed} | config) for seed in range(shards)
        ]
        opened = [stack.enter_context(open_shard(each)) for each in configs]
        yield [stack.enter_context(serve(shard, "127.0.0.1", 0, None)) for shard in opened]


@contextmanager
def replay(shards=1, timeout_s=20, **config):
    """Gives a client."""
    with (
        replay_servers(shards, **config) as addresses,
        ReplayClient(addresses, seed=0, timeout_s=timeout_s) as client,
    ):
        yield client
