"""The sum tree, the table and the limiter, against naive oracles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_server.limiter import Limiter
from replay_server.stores import MemoryStore
from replay_server.sum_tree import SumTree
from replay_server.table import Table, footprint


@given(st.sampled_from([1, 2, 16, 17, 257, 5000]), st.integers(0, 1000))
def test_the_sum_tree_matches_a_running_sum(size, seed):
    rng, tree, naive = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(10):
        leaves = rng.integers(size, size=rng.integers(1, 60))
        values = rng.integers(4, size=len(leaves))  # Whole numbers, so that sums are exact
        tree.set(leaves, values)
        for leaf, value in zip(leaves, values, strict=True):
            naive[leaf] = value
        assert tree.total == naive.sum()
        targets = np.arange(0, naive.sum(), 0.5)
        assert tree.find(targets).tolist() == naive.cumsum().searchsorted(targets, "right").tolist()


def test_rounding_never_finds_an_empty_leaf_or_builds_up():
    rng, tree = np.random.default_rng(0), SumTree(5000)
    held = rng.choice(4000, 50, replace=False)
    for _ in range(200):
        tree.set(held, 10.0 ** rng.uniform(-20, 20, 50))
        assert set(tree.find(np.array([0, 1, 1.001]) * tree.total)) <= set(held)
    tree.set(held, 0.0)
    assert tree.total == 0


@given(st.integers(1, 40), st.sampled_from([500, 10**6]), st.integers(0, 1000))
def test_the_table_is_a_queue_bounded_by_count_and_bytes(capacity, max_bytes, seed):
    rng, store = np.random.default_rng(seed), MemoryStore()
    table, naive, keys = Table(store, capacity, max_bytes, 0.5, 100, seed), {}, []
    for _ in range(12):
        counts = rng.integers(1, 9, size=rng.integers(1, 7)).astype(np.uint8)
        chunks = [rng.bytes(rng.integers(4, 200)) for _ in counts]
        priorities = rng.uniform(0.1, 5, int(counts.sum())).astype(np.float32)
        first = table.add(chunks, counts, priorities)
        places = [(c, i) for c, count in zip(chunks, counts, strict=True) for i in range(count)]
        for n, (chunk, offset) in enumerate(places):
            naive[first + n] = [chunk, offset, priorities[n]]
            keys.append(first + n)

        def held_bytes():
            return footprint(np.array([len(c) for c in {c for c, _, _ in naive.values()}])).sum()

        while len(naive) > capacity or held_bytes() > max_bytes:
            del naive[min(naive)]
        changed = rng.choice(keys, min(3, len(keys)), replace=False)
        assert table.update(changed, np.full(len(changed), 7.0)) == len({*changed} - {*naive})
        for key in naive.keys() & {*changed}:
            naive[key][2] = 7.0

        assert list(range(table.first_id, table.next_id)) == list(naive)
        assert table.bytes == held_bytes()
        assert set(filter(None, store.get(keys))) == {chunk for chunk, _, _ in naive.values()}
        total = sum(priority**0.5 for _, _, priority in naive.values())
        for key, probability, chunk, offset in zip(*table.sample(20), strict=True):
            assert [chunk, offset] == naive[key][:2]
            assert probability == pytest.approx(naive[key][2] ** 0.5 / total, rel=1e-5)


@given(st.integers(1, 500), st.integers(1, 500), st.floats(0.1, 50), st.integers(0, 100))
def test_the_limiter_holds_its_ratio_and_always_lets_one_side_through(add, batch, ratio, slack):
    limiter = Limiter(min_size=100, samples_per_insert=ratio)
    for _ in range(300):
        if limiter.may_insert(slack):
            limiter.inserted += add
        else:
            assert limiter.may_sample()
            limiter.sampled += batch
        lead = limiter.inserted - 100 - limiter.sampled / ratio
        assert lead <= slack + add
        assert not limiter.sampled or lead >= -batch / ratio - 1e-6
