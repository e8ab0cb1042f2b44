"""Where chunks lie, by the id of their first item."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlencode, urlsplit

from grpc import StatusCode

from replay_server.errors import ReplayError

_KEYS_PER_COMMAND = 10_000
_TIMEOUT_S = 10.0


class Store(Protocol):
    """A call that fails raises ReplayError."""

    def put(self, chunks: Mapping[int, bytes], notes: Mapping[str, bytes] | None = None) -> None:
        """Store all or none. Notes are for a successor, if the store outlives its shard."""

    def get(self, keys: Sequence[int]) -> list[bytes | None]:
        """None for a chunk that someone else has deleted."""

    def has(self, keys: Sequence[int]) -> list[bool]: ...

    def delete(self, keys: Sequence[int]) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._chunks: dict[int, bytes] = {}

    def put(self, chunks: Mapping[int, bytes], notes: Mapping[str, bytes] | None = None) -> None:
        self._chunks.update(chunks)

    def get(self, keys: Sequence[int]) -> list[bytes | None]:
        return list(map(self._chunks.get, keys))

    def has(self, keys: Sequence[int]) -> list[bool]:
        return [key in self._chunks for key in keys]

    def delete(self, keys: Sequence[int]) -> None:
        for key in keys:
            self._chunks.pop(key, None)


def without_password(url: str) -> str:
    """The URL as it may be shown and saved."""
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    place, _, query = place.partition("?")
    user = login.partition(":")[0] if ":" in login else ""  # A lone word may be a password.
    options = urlencode([pair for pair in parse_qsl(query) if "password" not in pair[0]], safe="/")
    return f"{scheme}://{user}{':@' if user else ''}{place}{'?' if options else ''}{options}"


def parse_url(url: str) -> dict[str, Any]:
    import redis  # Here and below, since it would add a tenth of a second to every run's start.

    return redis.connection.parse_url(url)


def check_url(url: str, name: str) -> None:
    """Raise a ValueError that does not repeat the URL, which may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        parse_url(url)
        if url.count("@") == parts.netloc.count("@"):
            _ = parts.port  # Raises unless it is a number.
            return
    raise ValueError(
        f"{name} should be redis://HOST:PORT/DB, rediss://... for TLS, or unix:///PATH. "
        "Percent-encode any of / ? # @ in a password or path."
    )


class RedisStore:
    """Keeps to keys under a prefix of its own, and never touches another."""

    def __init__(self, url: str, password: str | None = None, space: str | None = None) -> None:
        import redis.backoff
        import redis.retry

        try:
            check_url(url, "The Redis URL")
        except ValueError as error:
            raise ReplayError(str(error)) from None
        self.name = f"Redis at {without_password(url)}"
        self.prefix = f"troupe:{space or secrets.token_hex(6)}:".encode()
        self._note = self.prefix + b"note:"
        # Every command here may safely run twice.
        retry = redis.retry.Retry(redis.backoff.ConstantBackoff(0.05), 1)
        options: dict[str, Any] = {"retry": retry, "protocol": 2}
        with self._reporting():
            self._redis = redis.Redis.from_url(
                url, password=password, socket_timeout=_TIMEOUT_S, **options
            )
        policy = self._memory().get("maxmemory_policy", "noeviction")
        if policy.startswith("allkeys"):
            raise ReplayError(
                f"{self.name} has maxmemory-policy {policy}, which would delete stored "
                "transitions unnoticed. Set it to noeviction, or use another Redis."
            )

    def put(self, chunks: Mapping[int, bytes], notes: Mapping[str, bytes] | None = None) -> None:
        values = dict(zip(self._names(list(chunks)), chunks.values(), strict=True))
        values |= {self._note + name.encode(): note for name, note in (notes or {}).items()}
        with self._reporting():
            self._redis.mset(values)

    def notes(self, stem: str) -> dict[str, bytes]:
        """Those whose names begin so, by the rest of the name."""
        start, found = self._note + stem.encode(), dict[str, bytes]()
        with self._reporting():
            for names in self._scan(start):
                rests = (name.removeprefix(start).decode() for name in names)
                found.update(zip(rests, self._redis.execute_command("MGET", *names), strict=True))
        return found

    def delete_notes(self, names: Sequence[str]) -> None:
        if names:
            with self._reporting():
                self._redis.delete(*(self._note + name.encode() for name in names))

    def get(self, keys: Sequence[int]) -> list[bytes | None]:
        with self._reporting():
            return self._redis.execute_command("MGET", *self._names(keys))

    def has(self, keys: Sequence[int]) -> list[bool]:
        with self._reporting(), self._redis.pipeline(transaction=False) as pipeline:
            for name in self._names(keys):
                pipeline.exists(name)
            return list(map(bool, pipeline.execute()))

    def delete(self, keys: Sequence[int]) -> None:
        with self._reporting():
            for first in range(0, len(keys), _KEYS_PER_COMMAND):
                self._redis.delete(*self._names(keys[first : first + _KEYS_PER_COMMAND]))

    def room(self) -> int:
        """The bytes that the server could still take."""
        memory = self._memory()
        limit = memory.get("maxmemory") or memory.get("total_system_memory") or 2**62
        return limit - memory["used_memory"]

    def close(self) -> None:
        """Delete all of our keys."""
        with self._reporting(), self._redis:
            for names in self._scan(self.prefix):
                self._redis.delete(*names)

    def _scan(self, start: bytes) -> Iterator[list[Any]]:
        cursor = None
        while cursor != 0:
            cursor, names = self._redis.scan(cursor or 0, start + b"*", _KEYS_PER_COMMAND)
            if names:
                yield names

    def _names(self, keys: Sequence[int]) -> list[bytes]:
        pattern = self.prefix + b"%x"
        return [pattern % key for key in keys]

    def _memory(self) -> dict[str, Any]:
        with self._reporting():
            return self._redis.info("memory")  # Hosted servers often forbid CONFIG.

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        import redis

        try:
            yield
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError) as error:
            raise ReplayError(
                f"{self.name} refused access ({error}). Check the user and the password, which "
                "is never saved: give it as redis://USER:PASSWORD@HOST, or in its variable.",
                StatusCode.PERMISSION_DENIED,
            ) from None
        except redis.OutOfMemoryError:
            raise ReplayError(
                f"{self.name} is full. Raise its maxmemory, or lower the replay's capacity.",
                StatusCode.RESOURCE_EXHAUSTED,
            ) from None
        except (redis.RedisError, TypeError) as error:  # The latter for an unknown URL option
            raise ReplayError(
                f"{self.name} cannot be used ({error}). Check that it runs, and the URL.",
                StatusCode.UNAVAILABLE,
            ) from None
