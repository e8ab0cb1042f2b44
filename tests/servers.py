"""Real servers on loopback, for the length of a `with` block."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from helpers import wait_until

from cluster.metrics.monitoring import free_port, is_listening
from replay_server.client import ReplayClient
from replay_server.hosting.private_redis import require_redis
from replay_server.hosting.storage import open_shard
from replay_server.shard import ShardConfig
from replay_server.transport import serve


def certificate():
    """A self-signed one for 127.0.0.1, as cert.pem and key.pem in the working folder."""
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{words} {files}".split(), check=True, capture_output=True)


@contextmanager
def users_redis(*options, tls=False, port=None):
    """Gives its port and its process."""
    port = port or free_port()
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


@contextmanager
def s3(folder, monkeypatch):
    """A MinIO server with the bucket `runs`, which s3fs and its children then find."""
    port, secret = free_port(), secrets.token_hex(16)
    (folder / "runs").mkdir(parents=True)
    variables = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    words = [
        "minio",
        "server",
        "--address",
        f"127.0.0.1:{port}",
        "--certs-dir",
        folder / ".certs",
        folder,
    ]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port), timeout_s=30)
            yield server
        finally:
            server.kill()
