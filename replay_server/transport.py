"""Carrying a shard's calls over gRPC: both ends."""

import hmac
import ipaddress
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from replay_server import replay_pb2 as wire
from replay_server.errors import ReplayError
from replay_server.shard import Shard

MAX_MESSAGE_BYTES = 256 << 20
_SERVICE = wire.DESCRIPTOR.services_by_name["Replay"]
_THREADS = 4
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.so_reuseport": 0,  # Else two servers could share a port, and split its traffic unseen.
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
}


def _credentials(token: str | None) -> tuple[tuple[str, str], ...]:
    if token and not (token.isascii() and token.isprintable()):
        raise ReplayError("The token may hold only printable ASCII characters.")
    return (("authorization", f"Bearer {token}"),) if token else ()


class RemoteShard:
    """The client's end. Like `Shard`, it has `call`."""

    def __init__(self, address: str, token: str | None, ca: bytes | None, timeout_s: float) -> None:
        """`ca` holds the certificates to trust: empty for the usual ones, None for no TLS."""
        options = list(_OPTIONS.items())
        self._address, self._metadata, self._timeout_s = address, _credentials(token), timeout_s
        self._channel = (
            grpc.insecure_channel(address, options)
            if ca is None
            else grpc.secure_channel(address, grpc.ssl_channel_credentials(ca or None), options)
        )
        self._methods = {
            method.name: self._channel.unary_unary(
                f"/{_SERVICE.full_name}/{method.name}",
                getattr(wire, method.input_type.name).SerializeToString,
                getattr(wire, method.output_type.name).FromString,
            )
            for method in _SERVICE.methods
        }

    def call(self, method: str, request: Any) -> Any:
        try:
            return self._methods[method](request, self._timeout_s, self._metadata)
        except grpc.RpcError as error:
            status, details = error.code(), error.details() or ""
        except ValueError:  # Another thread has closed the channel.
            status, details = StatusCode.CANCELLED, "The client is closed."
        if status in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED):
            details = f"The replay server at {self._address} is not available: {details}"
        raise ReplayError(details, status)

    def close(self) -> None:
        self._channel.close()


class _Service(grpc.GenericRpcHandler):
    def __init__(self, shard: Shard, token: str | None) -> None:
        self._shard, self._required = shard, dict(_credentials(token))
        self._methods = {f"/{_SERVICE.full_name}/{m.name}": m for m in _SERVICE.methods}

    def service(self, call: Any) -> Any:
        if call.method not in self._methods:
            return None
        given = dict(call.invocation_metadata)
        for key, value in self._required.items():
            if not hmac.compare_digest(given.get(key, "").encode(), value.encode()):
                # As a stream, the request is refused before its body has been read.
                return grpc.stream_unary_rpc_method_handler(self._refuse)
        return grpc.unary_unary_rpc_method_handler(
            partial(self._answer, self._methods[call.method])
        )

    def _refuse(self, requests: object, context: grpc.ServicerContext) -> None:
        context.abort(StatusCode.UNAUTHENTICATED, "The replay server's token is wrong or missing.")

    def _answer(self, method: Any, request: bytes, context: grpc.ServicerContext) -> bytes:
        kind = method.input_type.name
        try:
            reply = self._shard.call(method.name, getattr(wire, kind).FromString(request))
        except DecodeError:
            context.abort(StatusCode.INVALID_ARGUMENT, f"The message is no whole {kind}.")
        except ReplayError as error:
            context.abort(error.status, str(error)[:2000])  # A longer status would be refused.
        return reply.SerializeToString()


class _Health(health_pb2_grpc.HealthServicer):
    def __init__(self, is_healthy: Callable[[], bool]) -> None:
        self._is_healthy = is_healthy

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.service not in ("", _SERVICE.full_name):
            context.abort(StatusCode.NOT_FOUND, "There is no such service.")
        status = "SERVING" if self._is_healthy() else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status)


def check_exposure(host: str, token: str | None) -> None:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not (is_loopback or token):
        raise ReplayError(
            f"Other machines could reach {host}, so the server needs a token. Put a long random "
            "one in TROUPE_REPLAY_TOKEN, here and for the clients."
        )


@contextmanager
def serve(
    shard: Shard, host: str, port: int, token: str | None, tls: tuple[bytes, bytes] | None = None
) -> Iterator[str]:
    """Serve until the block ends, and give the address. `tls` is a key and its certificate."""
    check_exposure(host, token)
    host = f"[{host}]" if ":" in host else host
    with ThreadPoolExecutor(_THREADS) as threads:
        server = grpc.server(threads, [_Service(shard, token)], options=list(_OPTIONS.items()))
        health_pb2_grpc.add_HealthServicer_to_server(_Health(shard.is_healthy), server)
        try:
            if tls:
                port = server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([tls]))
            else:
                port = server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            also = ", and that the key and certificate are a pair in PEM format" if tls else ""
            raise ReplayError(
                f"Cannot listen on {host}:{port}. Check that the port is free and the host is "
                f"this machine's{also}."
            ) from error
        server.start()
        try:
            yield f"{host}:{port}"
        finally:
            server.stop(grace=1).wait()
