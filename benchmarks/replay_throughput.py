"""The replay over gRPC and Redis, on Atari: bytes a transition, and rates beside RLlib's buffer."""

import argparse
import itertools
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import redis
import torch
from harness import peer_python, peer_rates

from actors.envs.vec_env import make_vec_env
from actors.policies.agents import RandomAgent
from actors.policies.registry import make_policy
from actors.process import compute_threads
from actors.rollouts.unrolls import Unroller
from actors.rollouts.writers import NStepWriter, to_transitions
from actors.seeds import env_seeds
from cluster.run.resolution import resolve
from learner.sources.prefetch import Prefetcher
from replay_server import chunks
from replay_server.client import ReplayClient
from replay_server.hosting.private_redis import PrivateRedis
from replay_server.hosting.supervisor import ShardSupervisor
from replay_server.shard import ShardConfig

BATCH, STACK, N_STEP, ENVS, UNROLL, SECONDS = 512, 4, 3, 16, 32, 3
RLLIB = f"""
import sys, time, numpy as np
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer
seen, rng = np.load(sys.argv[1]), np.random.default_rng(0)
buffer = PrioritizedEpisodeReplayBuffer(capacity=100_000, alpha=0.6)
def insert():
    buffer.add([
        SingleAgentEpisode(
            observations=list(seen[:, env]), actions=[0] * {UNROLL}, rewards=[0.0] * {UNROLL},
            len_lookback_buffer=0,
        ).to_numpy()
        for env in range({ENVS})
    ])
def sample():
    buffer.sample(num_items={BATCH}, n_step={N_STEP}, gamma=0.99, beta=0.4)
    buffer.update_priorities(rng.random({BATCH}))
for work in insert, sample:
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < {SECONDS}:
        work()
        calls += 1
    print(calls * {BATCH} / (time.perf_counter() - started))
"""
rng = np.random.default_rng(0)


def record(game, packets):
    """Random play, as the rows that actors send; the last whole observations; and the policy."""
    tree = {"env": {"id": f"ALE/{game}-v5"}, "algorithm": {"name": "apex"}, "stop": {"steps": 1}}
    setup, rows = resolve(tree).setup, []
    policy = make_policy(setup.spec)
    envs = make_vec_env(setup.source, policy.codecs, ENVS, subsets=False, threads=2)
    unroller = Unroller(envs, env_seeds(rng, ENVS), lambda: None)
    agent, writer = RandomAgent(policy.codecs, rng), NStepWriter(policy, N_STEP, 0.99)
    for _ in range(packets):
        rows.append(writer.items(unroll := unroller.unroll(agent, UNROLL)).rows)
    return rows, unroll.observations, policy


def kept(rows):
    return rows["valid"][:, STACK:][:, :UNROLL]


def insert(client, rows):
    return len(client.add_windows(rows, STACK + N_STEP, rng.random((ENVS, UNROLL)), kept(rows)))


def sample(fetcher):
    """As the learner does, less its update."""
    while fetcher.take(beta=0.4) is None:
        pass
    fetcher.reprioritize(torch.rand(BATCH))
    return BATCH


def rate(work):
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        done += work()
    return done / (time.perf_counter() - started)


def fill(client, packets, count):
    """Insert at least `count`, skipping the compression, which is not being timed."""
    layout = chunks.Layout.of(packets[0], STACK + N_STEP)
    parts, counts = zip(*(chunks.encode(rows, layout, kept(rows)) for rows in packets), strict=True)
    encoded, counts = list(itertools.chain(*parts)), np.concatenate(counts)
    while count > 0:
        priorities = rng.random(int(counts.sum()), np.float32)
        count -= len(client.add_chunks(layout, encoded, counts, priorities))


@contextmanager
def service(capacity):
    """A client, and functions that give the bytes in Redis and in the server's process."""
    with (
        PrivateRedis(16 << 30) as store,
        closing(
            ShardSupervisor(
                ShardConfig(capacity, redis_url=store.url, key_space="a"), "127.0.0.1", "token"
            )
        ) as supervisor,
        ReplayClient(supervisor.check().shard, token="token") as client,
    ):
        direct = redis.Redis.from_url(store.url)
        server = next(p for p in psutil.Process().children() if "-m" in p.cmdline())
        yield client, lambda: direct.info("memory")["used_memory"], lambda: server.memory_info().rss


def report_bytes(game, packets):
    with service(10**6) as (client, in_redis, _):
        before = in_redis()
        fill(client, packets, 100_000)
        print(f"{game}: {(in_redis() - before) / client.stats()['size']:.0f} bytes a transition")


def report_rates(capacity, packets, policy, their_inserts, their_samples):
    with service(capacity) as (client, in_redis, in_server):
        fill(client, packets, capacity)
        full, turns = (in_redis(), in_server()), itertools.cycle(packets)
        decode = partial(to_transitions, frame_stack=STACK, gamma=0.99)
        fetcher = Prefetcher(client, BATCH, decode, policy, is_serial=False, steps_per_item=1)
        inserts, samples = rate(lambda: insert(client, next(turns))), rate(lambda: sample(fetcher))
        fill(client, packets, 10**6)
        print(
            f"{capacity:,} stored: {inserts:,.0f} inserts ({inserts / their_inserts:.1f}x), "
            f"{samples:,.0f} samples ({samples / their_samples:.1f}x) a second. Redis and server "
            f"hold {full[0] / 1e6:,.0f} and {full[1] / 1e6:,.0f} MB when full, and "
            f"{in_redis() / 1e6:,.0f} and {in_server() / 1e6:,.0f} MB a million inserts later.",
            flush=True,
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capacities", type=float, nargs="*", default=[1e6, 1e6, 1e6, 1e7])
arguments = parser.parse_args()

rllib = peer_python("rllib")
with compute_threads(1), tempfile.TemporaryDirectory() as scratch:
    breakout, observations, policy = record("Breakout", 30)
    report_bytes("Breakout", breakout)
    report_bytes("Enduro", record("Enduro", 60)[0])
    np.save(file := Path(scratch, "seen.npy"), observations)
    for capacity in arguments.capacities:
        theirs = peer_rates(rllib, RLLIB, file)
        print("RLlib, in process, 100,000 stored: {:,.0f} inserts, {:,.0f} samples".format(*theirs))
        report_rates(int(capacity), breakout, policy, *theirs)
