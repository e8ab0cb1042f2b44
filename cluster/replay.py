"""A run's replay: starting its shards, mending them, and keeping it with the checkpoints."""

import logging
import math
import os
import secrets
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Protocol

from actors.errors import InputError, RunError
from actors.seeds import stream
from cluster.resolution import Resolved
from cluster.tally import Tally
from learner.protocol import ReplayAccess
from replay_server import replay_pb2 as wire
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError
from replay_server.keeper import Care, Keeper
from replay_server.metrics import GAUGES
from replay_server.shard import ShardConfig
from replay_server.snapshots import Manifest, Snapshots, files_of

_COUNTED = (
    *("inserted", "sampled", "dropped_updates", "lost", "restored", "restarts"),
    *("received_bytes", "sent_bytes"),
)
REPLAY_COUNTERS = [f"replay_{name}" for name in _COUNTED]
_TIMEOUT_S, _SNAPSHOT_TIMEOUT_S, _TEND_S = 10.0, 20.0, 0.5
log = logging.getLogger("troupe")


class _Keeper(Protocol):
    def tend(self) -> Care: ...

    def close(self) -> None: ...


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
            key_space=secrets.token_hex(6),
        )
        for shard in range(shards)
    ]


def _keepers(
    resolved: Resolved, host: str | None, token: str, stack: ExitStack, stop: Callable[[], bool]
) -> list[_Keeper]:
    experiment, settings = resolved.experiment, resolved.experiment.replay
    keep: Callable[[ShardConfig], _Keeper] = partial(Keeper, host=host, token=token)
    if host and experiment.cluster.is_joined and settings and settings.resources:
        from cluster.far_keeper import FarKeeper

        keep = partial(FarKeeper, token=token, resources=settings.resources, should_stop=stop)
    return [stack.enter_context(closing(keep(config))) for config in _configs(resolved)]


class RunReplay:
    def __init__(
        self,
        resolved: Resolved,
        folder: Path,
        host: str | None,
        stack: ExitStack,
        should_stop: Callable[[], bool] = bool,
    ) -> None:
        """Shards listen on `host`. Without one they run in this process, for the serial pool."""
        experiment, token = resolved.experiment, secrets.token_hex(32)
        self._folder, self._stack, self._should_stop = folder, stack, should_stop
        self._closing = threading.Event()
        try:
            self._keepers = _keepers(
                resolved, host, token, stack, lambda: self._closing.is_set() or should_stop()
            )
            shards, places, _, _ = zip(*(keeper.tend() for keeper in self._keepers), strict=True)
        except ReplayError as error:
            raise InputError(f"replay: {error}") from error
        assert experiment.replay
        self._shards = list(shards)  # The learner reads this very list, and so sees a shard move.
        # An actor must give up on the replay before it is taken for hung.
        timeout_s = min(_TIMEOUT_S, experiment.actors.timeout_s / 4) if host else _TEND_S
        connect = partial(ReplayClient, self._shards, token=token, timeout_s=timeout_s)
        min_size = int(experiment.replay.min_size)
        self.access = ReplayAccess(connect, self._shards, min_size, is_serial=host is None)
        self.description = f"Replay is in {', '.join(dict.fromkeys(places))}" + (
            f", in {len(shards)} shards." if len(shards) > 1 else "."
        )
        self._prober = stack.enter_context(connect(timeout_s=4 * _TEND_S))
        self._client = stack.enter_context(connect(timeout_s=_SNAPSHOT_TIMEOUT_S))
        self._snapshots = Snapshots(self._client, folder)
        self._manifest: Manifest | None = None
        self._counts: list[Counter[str]] = [Counter() for _ in shards]  # As each last gave them
        self._carried: Counter[str] = Counter()  # From shards that are no more
        self._emptied, self._reborn, self._mishaps = set[int](), set[int](), 0
        self._lock, self._trouble = threading.Lock(), ""

    def begin(self, manifest: Manifest | None, tally: Tally) -> None:
        """Restore a snapshot, and from then on mend the shards and report their figures."""
        self._manifest, self._tally = manifest, tally
        if manifest and not self._should_stop():
            try:
                self._snapshots.restore(manifest)
            except ReplayError as error:
                raise InputError(
                    f"replay: the saved transitions cannot be restored. {error}"
                ) from error
            self._tend()
            size = tally.replay_figures["replay_size"]
            log.info("Restored %s transitions to the replay.", f"{size:,}")
        thread = threading.Thread(target=self._watch, name="troupe-keeper", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(self._closing.set)

    def save(self) -> Manifest | None:
        """The manifest of a fresh snapshot, or of the last one if the replay is out of reach."""
        with self._lock:
            try:
                if self._tend():
                    mishaps, manifest = self._mishaps, self._snapshots.save()
                    # A snapshot during which Redis died would pass for that of an empty replay.
                    if self._tend() and mishaps == self._mishaps:
                        self._manifest = manifest
                        return manifest
                cause = self._trouble or "It has just been restarted."
            except ReplayError as error:
                cause = str(error)
            except OSError as error:
                raise RunError(
                    f"Could not write to {self._folder}: {error.strerror}. Earlier checkpoints are "
                    "whole."
                ) from error
            for shard in range(len(self._shards)):
                self._snapshots.forget(shard)
        log.warning("This checkpoint keeps the replay as it was last saved. %s", cause)
        return self._manifest

    def prune(self, kept: list[Manifest | None]) -> None:
        """Delete the files that none of these manifests needs."""
        needed = {name for manifest in kept if manifest for name in files_of(manifest)}
        for path in self._folder.glob("[0-9a-f]" * 32 + ".safetensors"):
            if path.name not in needed:
                path.unlink()

    def _watch(self) -> None:
        while not self._closing.wait(_TEND_S):
            with self._lock:
                self._tend()

    def _tend(self) -> bool:
        """Mend every shard, and report. Return whether all of them answer."""
        trouble = ""
        for shard in range(len(self._shards)):
            try:
                self._mend(shard)
            except (ReplayError, TimeoutError) as error:
                trouble = str(error)
        if trouble and not self._trouble:
            log.warning("The replay is out of reach, and training waits for it. %s", trouble)
        elif self._trouble and not trouble:
            log.info("The replay is back.")
        self._trouble, total = trouble, sum(self._counts, self._carried)
        figures = {f"replay_{name}": total[name] for name in (*GAUGES, *_COUNTED)}
        self._tally.replay_figures = figures | {"replay_up": int(not trouble)}
        return not trouble

    def _mend(self, shard: int) -> None:
        care, before = self._keepers[shard].tend(), self._counts[shard]
        if care.new_shard or care.new_store:
            log.warning("Replay shard %d or its Redis died, and has been restarted.", shard)
            self._carried["restarts"] += 1
            self._snapshots.forget(shard)
            self._shards[shard] = care.shard
            for client in (self._prober, self._client):
                client.follow(self._shards)
        if care.new_shard:
            self._carried.update({name: before[name] for name in _COUNTED})
            self._counts[shard] = before = Counter(size=before["size"])
            self._reborn.add(shard)
        if care.new_store:
            self._emptied.add(shard)
        stats = self._prober.call(shard, "Stats", wire.StatsRequest(check_store=True))
        self._counts[shard] = counts = Counter(dict(stats.counts))
        lost = counts["lost"] - before["lost"]
        if shard in self._reborn and counts["size"] <= counts["inserted"] < before["size"]:
            self._carried["lost"] += (lost := before["size"])  # It found nothing to rebuild from.
        self._reborn.discard(shard)
        if lost and lost >= before["size"]:  # Redis has come back empty.
            log.warning("%s transitions have vanished from %s.", f"{lost:,}", care.place)
            self._emptied.add(shard)
        self._mishaps += care.new_shard or shard in self._emptied
        if shard in self._emptied and self._manifest:
            restored = self._snapshots.restore(self._manifest, only=shard)
            self._carried["restored"] += restored
            log.info(
                "Shard %d has %s transitions back from the checkpoint.", shard, f"{restored:,}"
            )
        self._emptied.discard(shard)
