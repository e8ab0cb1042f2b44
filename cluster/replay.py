"""A run's replay: starting its shards, and keeping it with the checkpoints."""

import logging
import math
import os
import secrets
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from actors.errors import InputError, RunError
from actors.seeds import stream
from cluster.resolution import Resolved
from learner.protocol import ReplayAccess
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError
from replay_server.process import shard_process
from replay_server.shard import Shard, ShardConfig, open_shard
from replay_server.snapshots import Manifest, Snapshots, files_of

_TIMEOUT_S = 20.0
log = logging.getLogger("troupe")


def _configs(resolved: Resolved) -> list[ShardConfig]:
    experiment, settings = resolved.experiment, resolved.experiment.replay
    needs = experiment.algorithm.replay_needs(experiment.env.atari is not None)
    assert settings and needs
    shards, urls = int(settings.shards), settings.urls or [""]
    return [
        ShardConfig(
            capacity=math.ceil(settings.capacity / shards),
            max_bytes=settings.max_bytes and math.ceil(settings.max_bytes / shards),
            alpha=needs.alpha,
            store=settings.store,
            redis_url=urls[shard % len(urls)] or None,
            redis_password=os.environ.get(settings.redis_password_env),
            neighbours=math.ceil(shards / len(urls)),
            seed=int(stream(experiment.seed, 2, shard).integers(2**63)),
        )
        for shard in range(shards)
    ]


class RunReplay:
    def __init__(
        self, resolved: Resolved, folder: Path, host: str | None, stack: ExitStack
    ) -> None:
        """Shards listen on `host`. Without one they run in this process, for the serial pool."""
        configs, token = _configs(resolved), secrets.token_hex(32)
        shards: list[str | Shard]
        try:
            if host is None:
                opened = [stack.enter_context(open_shard(config)) for config in configs]
                shards, places = list(opened), [shard.place for shard in opened]
            else:
                starting = [stack.enter_context(shard_process(c, host, token)) for c in configs]
                shards, places = map(list, zip(*(ready() for ready in starting), strict=True))
        except ReplayError as error:
            raise InputError(f"replay: {error}") from error
        settings = resolved.experiment.replay
        assert settings
        connect = partial(ReplayClient, shards, token=token, timeout_s=_TIMEOUT_S)
        self.access = ReplayAccess(connect, int(settings.min_size), is_serial=host is None)
        self.description = f"Replay is in {', '.join(dict.fromkeys(places))}" + (
            f", in {len(shards)} shards." if len(shards) > 1 else "."
        )
        self._folder = folder
        self._manifest: Manifest | None = None
        self._client = stack.enter_context(connect())
        self._snapshots = Snapshots(self._client, folder)

    def restore(self, manifest: Manifest) -> None:
        try:
            self._snapshots.restore(manifest)
        except ReplayError as error:
            raise InputError(
                f"replay: the saved transitions cannot be restored. {error}"
            ) from error
        self._manifest = manifest
        log.info("Restored %s transitions to the replay.", f"{self._client.stats()['size']:,}")

    def save(self) -> Manifest | None:
        """The manifest of a fresh snapshot, or of the last one if the replay is out of reach."""
        try:
            self._manifest = self._snapshots.save()
        except ReplayError as error:
            log.warning("This checkpoint keeps the replay as it was last saved. %s", error)
        except OSError as error:
            raise RunError(
                f"Could not write to {self._folder}: {error.strerror}. Earlier checkpoints are "
                "whole."
            ) from error
        return self._manifest

    def prune(self, kept: list[Manifest | None]) -> None:
        """Delete the files that none of these manifests needs."""
        needed = {name for manifest in kept if manifest for name in files_of(manifest)}
        for path in self._folder.glob("[0-9a-f]" * 32 + ".safetensors"):
            if path.name not in needed:
                path.unlink()
