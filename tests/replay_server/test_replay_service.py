"""The replay service over real gRPC. Every test here runs against both stores."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
import servers
import zstandard
from grpc import StatusCode

from replay_server import replay_pb2 as wire
from replay_server import table
from replay_server.chunks import Layout
from replay_server.snapshots import Snapshots, files_of
from replay_server.transport import MAX_MESSAGE_BYTES, RemoteShard
from troupe import ReplayClient, ReplayError

NUMBERS = Layout((("x", "int64", ()),), 1)


@pytest.fixture(params=["memory", "redis"])
def store(request):
    return request.param


@pytest.fixture
def replay(store):
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(servers.replay(store=store, **config))


def insert(sequence=1, **changes):
    chunk = zstandard.compress(np.arange(3).tobytes())
    fields = {"layout": NUMBERS.to_wire(), "chunks": [chunk], "counts": b"\3", "writer": bytes(16)}
    return wire.AddRequest(sequence=sequence, **fields | changes)


def assert_drawn_as(client, expected):
    """Pearson's chi-squared test, at about four deviations. Item i holds x = i."""
    drawn = np.bincount(client.sample(60_000).data["x"], minlength=len(expected))
    due = 60_000 * expected / expected.sum()
    freedom = len(expected) - 1
    assert ((drawn - due) ** 2 / due).sum() < freedom + 4.5 * math.sqrt(2 * freedom)


def test_any_dict_of_arrays_comes_back_as_it_went_in(replay):
    client, rng = replay(), np.random.default_rng(0)
    data = {
        "image": rng.integers(256, size=(50, 3, 5), dtype=np.uint8),
        "é {0} *": rng.normal(size=(2, 50)).T,
        "flag": rng.random(50) < 0.5,
        "half": rng.normal(size=50).astype(">f2"),
    }
    ids = client.add(data).tolist() + client.add(dict(reversed(data.items()))).tolist()
    sample = client.sample(300)
    rows = [ids.index(each) % 50 for each in sample.ids]
    for name, array in data.items():
        np.testing.assert_array_equal(sample.data[name], array[rows])
        assert sample.data[name].dtype.name == array.dtype.name
    assert client.add({name: array[:0] for name, array in data.items()}).size == 0


@pytest.mark.parametrize(("shards", "alpha"), [(1, 0.6), (1, 0), (3, 0.6)])
def test_frequencies_and_weights_follow_the_priorities(replay, shards, alpha):
    client, priorities = replay(shards=shards, alpha=alpha), np.arange(1.0, 49) ** 2
    ids = client.add({"x": np.arange(48)})
    client.update_priorities(ids, priorities)  # The last shard now holds most of the mass.
    assert_drawn_as(client, priorities**alpha)
    sample = client.sample(64, beta=0.7)
    due = (priorities**alpha / (priorities**alpha).sum())[sample.data["x"]]
    assert sample.probabilities == pytest.approx(due, rel=1e-5)
    assert sample.weights == pytest.approx((48 * due) ** -0.7 / max((48 * due) ** -0.7), rel=1e-5)


def test_new_items_get_the_highest_priority_so_far(replay):
    client = replay(alpha=1)
    client.add({"x": [0, 1]}, [2, 6])
    client.add({"x": [2]})
    assert_drawn_as(client, np.array([2, 6, 6]))


def test_an_update_to_an_overwritten_item_is_dropped_and_counted(replay):
    client = replay(capacity=20)
    client.add({"x": np.full(20, 99)}, np.ones(20))
    old = client.sample(5)
    new_ids = client.add({"x": np.arange(20)}, np.ones(20))
    assert client.update_priorities(old.ids, np.full(5, 1000)) == 5
    assert new_ids.min() > old.ids.max()
    assert_drawn_as(client, np.ones(20))
    assert client.stats().items() >= {"size": 20, "evicted": 20, "dropped_updates": 5}.items()


def test_eviction_by_bytes_keeps_the_newest(replay):
    client, rng = replay(max_bytes=100_000), np.random.default_rng(0)
    for x in range(30):
        client.add({"x": [x], "noise": rng.integers(256, size=(1, 10_000), dtype=np.uint8)})
    assert 85_000 < client.stats()["bytes"] <= 100_000
    assert set(client.sample(200).data["x"]) == set(range(22, 30))


def test_a_retried_insert_is_stored_once(replay):
    client = replay()
    replies = [client.call(0, "Add", insert(sequence)).first_id for sequence in (1, 1, 2, 1)]
    assert replies[0] == replies[1] == replies[2] - 3
    assert client.stats().items() >= {"size": 6, "repeated_inserts": 2}.items()


def test_the_limiter_holds_each_side_until_the_other_catches_up(replay):
    client = replay(min_size=10, samples_per_insert=2, timeout_s=1)
    client.add({"x": np.arange(9)})
    with pytest.raises(TimeoutError, match="until more is added"):
        client.sample(1)
    client.add({"x": np.arange(3000)})
    with pytest.raises(TimeoutError, match="until more is sampled"):
        client.add({"x": [1]})
    client.sample(6000)
    assert len(client.add({"x": [1]})) == 1


def test_an_insert_passes_a_shard_that_holds_it(replay):
    client = replay(shards=2, samples_per_insert=1, timeout_s=5)
    client.call(0, "Add", insert(chunks=insert().chunks[:] * 400, counts=b"\3" * 400))
    for _ in range(4):
        client.add({"x": [1]})
    assert [shard.counts["inserted"] for shard in client.shard_stats()] == [1200, 4]


def test_more_held_writers_than_threads_do_not_shut_out_the_sampler(store):
    def write(_):
        with ReplayClient(addresses) as writer:
            return [writer.add({"x": np.arange(500)}) for _ in range(3)]

    with (
        servers.replay_servers(store=store, samples_per_insert=1) as addresses,
        ReplayClient(addresses) as client,
        ThreadPoolExecutor(12) as threads,
    ):
        written = threads.map(write, range(12))
        for _ in range(35):
            client.sample(500)
        assert len(np.unique(list(written))) == 12 * 1500


def test_a_bad_call_is_refused_and_changes_nothing(replay):
    client = replay()
    ids, ones = client.add({"x": np.arange(4)}), np.ones(4)
    before = client.stats(), client.shard_stats()[0].mass
    whole = insert().chunks[0]
    huge = Layout((("x", "int64", ()),), 1).to_wire()
    huge.fields[0].shape.extend([2**31] * 3)
    pickled = wire.Layout(fields=[wire.Field(name="x", dtype="object")], window=1)
    for call, message in [
        (lambda: client.add({"x": ones}), r"float64\[\]}, but this replay holds {x: int64"),
        (lambda: client.add({"x": [[1, 2]]}), r"int64\[2\]"),
        (lambda: client.add({"x": [1], "y": [1, 2]}), "same number of rows"),
        (lambda: client.add({"x": 1}), "a scalar"),
        (lambda: client.add({"x": ["text"]}), "numbers or booleans"),
        (lambda: client.add({}), "1 to 256 fields"),
        (lambda: client.add({"x": [1]}, [1, 2]), "one value for each"),
        (lambda: client.add({"x": [1, 2]}, [1, -1]), "priority is -1"),
        (lambda: client.update_priorities(ids, [1, 1, np.nan, 1]), "priority is nan"),
        (lambda: client.update_priorities(ids + 2560, ones), "never been given out"),
        (lambda: client.update_priorities(ones, ones), "integers"),
        (lambda: client.sample(0), "batch size"),
    ]:
        with pytest.raises(ReplayError, match=message):
            call()
    for changes, message in [
        ({"priorities": np.float32([1, np.nan, 1]).tobytes()}, "priority is nan"),
        ({"priorities": b"abc"}, "no array of float32"),
        ({"chunks": [whole[:-3]]}, "not one whole zstd frame"),
        ({"chunks": [zstandard.compress(bytes(10**8))]}, "claims 100,000,000 decoded bytes"),
        ({"counts": b"\3\3"}, "a count above 0 for each"),
        ({"layout": huge}, "over the limit"),
        ({"layout": pickled}, "numbers or booleans"),
    ]:
        with pytest.raises(ReplayError, match=message) as refusal:
            client.call(0, "Add", insert(**changes))
        assert refusal.value.status == StatusCode.INVALID_ARGUMENT
    assert (client.stats(), client.shard_stats()[0].mass) == before
    assert_drawn_as(client, ones)


def test_a_truncated_or_oversized_message_leaves_the_server_up(store):
    with (
        servers.replay_servers(store=store) as (address,),
        grpc.insecure_channel(address) as channel,
    ):
        for message, status in [
            (insert().SerializeToString()[:-5], StatusCode.INVALID_ARGUMENT),
            (bytes(MAX_MESSAGE_BYTES + 1), StatusCode.RESOURCE_EXHAUSTED),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/troupe.replay.v1.Replay/Add")(message, timeout=30)
            assert refusal.value.code() == status
        stats = RemoteShard(address, None, None, 10).call("Stats", wire.StatsRequest())
        assert stats.counts["size"] == 0


def test_a_capacity_that_cannot_fit_is_refused_at_the_first_insert(replay, store):
    client, noise = replay(capacity=10**7), np.random.default_rng(0).random((1, 10**6))
    with pytest.raises(ReplayError, match=r"10,000,000 needs [\d,.]+ GB.*Lower capacity to"):
        client.add({"noise": noise})
    assert client.stats()["size"] == 0
    with pytest.raises(ReplayError, match="index alone"):
        replay(capacity=10**13)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (2, 1), (1, 3)])
def test_a_snapshot_restores_items_and_priorities(replay, before, after, monkeypatch):
    monkeypatch.setattr(table, "_PAGE_BYTES", 256)
    client = replay(shards=before, capacity=60 // before, alpha=1)
    snapshots = Snapshots(client, Path("saved"))
    client.add({"x": np.arange(48)}, 1 + np.arange(48))
    first = snapshots.save()
    ids = client.add({"x": np.arange(48, 76)}, np.ones(28))
    client.update_priorities(ids, 1 + np.arange(48, 76))
    second = snapshots.save()
    assert set(files_of(first)) & set(files_of(second)), "unchanged chunks are written once"

    restored = replay(shards=after, capacity=60 // after if before == after else 100, alpha=1)
    Snapshots(restored, Path("saved")).restore(second)
    sample, original = restored.sample(5000), client.sample(5000)
    held = np.unique(original.data["x"])
    assert (len(held), np.unique(sample.data["x"]).tolist()) == (60, held.tolist())
    assert sample.probabilities == pytest.approx((1 + sample.data["x"]) / (1 + held).sum())


def test_a_snapshot_after_one_that_failed_is_whole(replay, monkeypatch):
    client, restored = replay(shards=2), replay()
    snapshots, call = Snapshots(client, Path("saved")), client.call
    client.add({"x": np.arange(16)})

    def fail_on_the_second_shard(shard, method, request):
        if (shard, method) == (1, "ReadChunks"):
            raise ReplayError("gone")
        return call(shard, method, request)

    with monkeypatch.context() as failing, pytest.raises(ReplayError):
        failing.setattr(client, "call", fail_on_the_second_shard)
        snapshots.save()
    shutil.rmtree("saved")  # As pruning does, since no manifest names those files
    Snapshots(restored, Path("saved")).restore(snapshots.save())
    assert restored.stats()["size"] == 16


def test_a_damaged_segment_is_named_and_the_rest_is_restored(replay, caplog):
    client, restored = replay(), replay()
    snapshots = Snapshots(client, Path("saved"))
    for begin in (0, 10):
        client.add({"x": begin + np.arange(10)})
        manifest = snapshots.save()
    damaged = Path("saved", files_of(manifest)[0])
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    Snapshots(restored, Path("saved")).restore(manifest)
    assert f"{damaged} is damaged" in caplog.text
    assert set(restored.sample(500).data["x"]) == set(range(10, 20))
    with pytest.raises(ReplayError, match="Upgrade troupe"):
        snapshots.restore(manifest | {"format": 2})
