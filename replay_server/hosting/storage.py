"""Where a shard keeps its chunks, and how much room there is. It can outlive the shard."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple

from replay_server.errors import ReplayError
from replay_server.hosting.private_redis import PrivateRedis, find_redis
from replay_server.limits import free_memory
from replay_server.shard import Shard, ShardConfig
from replay_server.stores import MemoryStore, RedisStore, Store
from replay_server.table import INDEX_BYTES_PER_ITEM

_USABLE_MEMORY = 0.7
log = logging.getLogger("troupe")


def choose_store(store: str, has_url: bool) -> Literal["redis", "memory"]:
    is_redis = store == "redis" or (store == "auto" and (has_url or find_redis()))
    return "redis" if is_redis else "memory"


class Storage(NamedTuple):
    """Plain data, from which any process on this machine can build the shard."""

    config: ShardConfig  # With the URL of a private Redis, if it has one
    room: int
    place: str

    def connect(self) -> Store:
        config = self.config
        if not config.redis_url:
            return MemoryStore()
        return RedisStore(config.redis_url, config.redis_password, config.key_space)


def find_storage(config: ShardConfig, stack: ExitStack) -> tuple[Storage, PrivateRedis | None]:
    free = int(_USABLE_MEMORY * free_memory() / config.neighbours)
    storage, redis = Storage(config, free - INDEX_BYTES_PER_ITEM * config.capacity, "memory"), None
    if storage.room <= 0:
        steps = config.capacity * config.neighbours * config.steps_per_item
        raise ReplayError(
            f"A capacity of {steps:,} needs more memory than this "
            f"machine has, for its index alone ({INDEX_BYTES_PER_ITEM} bytes each). Lower capacity."
        )
    if config.redis_url:
        store = RedisStore(config.redis_url, config.redis_password)
        storage = Storage(
            config, int(_USABLE_MEMORY * store.room() / config.neighbours), store.name
        )
    elif choose_store(config.store, has_url=False) == "redis":
        redis = stack.enter_context(PrivateRedis(int(free / _USABLE_MEMORY)))
        storage = Storage(replace(config, redis_url=redis.url), storage.room, "a private Redis")
    if (config.max_bytes or 0) > storage.room / _USABLE_MEMORY:
        raise ReplayError(
            f"max_bytes is more than the {config.neighbours * storage.room / _USABLE_MEMORY:,.0f} "
            f"bytes that are free in {storage.place}. Lower it."
        )
    return storage, redis


@contextmanager
def shard_in(storage: Storage) -> Iterator[Shard]:
    """A shard, whose keys in the user's Redis are deleted when the block ends."""
    store = storage.connect()
    shard = Shard(storage.config, store, storage.room, storage.place)
    try:
        yield shard
    finally:
        if isinstance(store, RedisStore) and storage.place == store.name:
            try:
                store.close()
            except ReplayError as error:
                log.warning("%s The keys %s* are left in it.", error, store.prefix.decode())


@contextmanager
def open_shard(config: ShardConfig) -> Iterator[Shard]:
    """A shard with its store, which is emptied or stopped when the block ends."""
    with ExitStack() as stack:
        yield stack.enter_context(shard_in(find_storage(config, stack)[0]))
