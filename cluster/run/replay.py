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
from typing import Any

from actors.errors import InputError, RunError
from actors.seeds import stream
from cluster.config.schema import Resolved
from cluster.metrics.tracker import REPLAY_COUNTS, Tracker
from learner.protocol import ReplayAccess
from replay_server import replay_pb2 as wire
from replay_server.client import ReplayClient
from replay_server.errors import ReplayError
from replay_server.hosting.supervisor import ShardSupervisor
from replay_server.metrics import GAUGES
from replay_server.shard import ShardConfig
from replay_server.snapshots import Manifest, Snapshots, files_of

_TIMEOUT_S, _SNAPSHOT_TIMEOUT_S, _CHECK_S = 10.0, 20.0, 0.5
log = logging.getLogger("troupe")


def _configs(resolved: Resolved) -> list[ShardConfig]:
    experiment, settings = resolved.experiment, resolved.experiment.replay
    needs = experiment.algorithm.replay_needs(experiment.env.atari is not None)
    assert settings and needs
    shards, urls = int(settings.shards), settings.urls or [""]
    return [
        ShardConfig(
            capacity=math.ceil(settings.capacity / shards / needs.steps_per_item),
            steps_per_item=needs.steps_per_item,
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


def _supervisors(
    resolved: Resolved, host: str | None, token: str, stack: ExitStack, stop: Callable[[], bool]
) -> list[Any]:
    experiment, settings = resolved.experiment, resolved.experiment.replay
    keep: Any = partial(ShardSupervisor, host=host, token=token)
    if host and experiment.cluster.is_joined and settings and settings.resources:
        from cluster.ray_backend.remote_shard import RemoteShardSupervisor

        keep = partial(
            RemoteShardSupervisor, token=token, resources=settings.resources, should_stop=stop
        )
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
            self._supervisors = _supervisors(
                resolved, host, token, stack, lambda: self._closing.is_set() or should_stop()
            )
            shards, places, _, _ = zip(*(each.check() for each in self._supervisors), strict=True)
        except ReplayError as error:
            raise InputError(f"replay: {error}") from error
        assert experiment.replay
        self._shards = list(shards)  # The learner reads this very list, and so sees a shard move.
        # An actor must give up on the replay before it is taken for hung.
        timeout_s = min(_TIMEOUT_S, experiment.actors.timeout_s / 4) if host else _CHECK_S
        connect = partial(ReplayClient, self._shards, token=token, timeout_s=timeout_s)
        min_size = int(experiment.replay.min_size)
        self.access = ReplayAccess(connect, self._shards, min_size, is_serial=host is None)
        self.description = f"Replay is in {', '.join(dict.fromkeys(places))}" + (
            f", in {len(shards)} shards." if len(shards) > 1 else "."
        )
        self._prober = stack.enter_context(connect(timeout_s=4 * _CHECK_S))
        self._client = stack.enter_context(connect(timeout_s=_SNAPSHOT_TIMEOUT_S))
        self._snapshots = Snapshots(self._client, folder)
        self._manifest: Manifest | None = None
        self._counts: list[Counter[str]] = [Counter() for _ in shards]  # As each last gave them
        self._carried: Counter[str] = Counter()  # From shards that are no more
        self._emptied, self._restarted, self._restarts = set[int](), set[int](), 0
        self._lock, self._trouble = threading.Lock(), ""

    def begin(self, manifest: Manifest | None, tracker: Tracker) -> None:
        """Restore a snapshot, and from then on mend the shards and report their metrics."""
        self._manifest, self._tracker = manifest, tracker
        if manifest and not self._should_stop():
            try:
                self._snapshots.restore(manifest)
            except ReplayError as error:
                raise InputError(
                    f"replay: the saved transitions cannot be restored. {error}"
                ) from error
            self._check()
            size = tracker.replay_metrics["replay_size"]
            log.info("Restored %s transitions to the replay.", f"{size:,}")
        thread = threading.Thread(target=self._watch, name="troupe-supervisor", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(self._closing.set)

    def save(self) -> Manifest | None:
        """The manifest of a fresh snapshot, or of the last one if the replay is out of reach."""
        with self._lock:
            try:
                if self._check():
                    restarts, manifest = self._restarts, self._snapshots.save()
                    # A snapshot during which Redis died would pass for that of an empty replay.
                    if self._check() and restarts == self._restarts:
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
        while not self._closing.wait(_CHECK_S):
            with self._lock:
                self._check()

    def _check(self) -> bool:
        """Mend every shard, and report. Return whether all of them answer."""
        trouble = ""
        for shard in range(len(self._shards)):
            try:
                self._repair(shard)
            except (ReplayError, TimeoutError) as error:
                trouble = str(error)
        if trouble and not self._trouble:
            log.warning("The replay is out of reach, and training waits for it. %s", trouble)
        elif self._trouble and not trouble:
            log.info("The replay is back.")
        self._trouble, total = trouble, sum(self._counts, self._carried)
        metrics = {f"replay_{name}": total[name] for name in (*GAUGES, *REPLAY_COUNTS)}
        self._tracker.replay_metrics = metrics | {"replay_up": int(not trouble)}
        return not trouble

    def _repair(self, shard: int) -> None:
        state, before = self._supervisors[shard].check(), self._counts[shard]
        if state.new_shard or state.new_store:
            log.warning("Replay shard %d or its Redis died, and has been restarted.", shard)
            self._carried["restarts"] += 1
            self._snapshots.forget(shard)
            self._shards[shard] = state.shard
            for client in (self._prober, self._client):
                client.follow(self._shards)
        if state.new_shard:
            self._carried.update({name: before[name] for name in REPLAY_COUNTS})
            self._counts[shard] = before = Counter(size=before["size"])
            self._restarted.add(shard)
        if state.new_store:
            self._emptied.add(shard)
        stats = self._prober.call(shard, "Stats", wire.StatsRequest(check_store=True))
        self._counts[shard] = counts = Counter(dict(stats.counts))
        lost = counts["lost"] - before["lost"]
        if shard in self._restarted and counts["size"] <= counts["inserted"] < before["size"]:
            self._carried["lost"] += (lost := before["size"])  # It found nothing to rebuild from.
        self._restarted.discard(shard)
        if lost and lost >= before["size"]:  # Redis has come back empty.
            log.warning("%s transitions have vanished from %s.", f"{lost:,}", state.place)
            self._emptied.add(shard)
        self._restarts += state.new_shard or shard in self._emptied
        if shard in self._emptied and self._manifest:
            restored = self._snapshots.restore(self._manifest, only=shard)
            self._carried["restored"] += restored
            log.info(f"Shard {shard} has {restored:,} transitions back from the checkpoint.")
        self._emptied.discard(shard)
