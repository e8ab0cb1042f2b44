"""troupe beside Sample Factory, Stable-Baselines3 and RLlib, on the same work and the same cores.

All have the same env, network, batch and passes over the data. A system's figure is that of its
best setting, in steps a second that were both collected and trained on. The fastest peer's and
troupe's are then repeated in turns.
"""

import argparse
from contextlib import closing
from statistics import median

import peer_runs
from harness import NO_MUON, spread
from limits import costs_of, limit, setup_of
from live import steady_rate

from replay_server.limits import cpu_count

CORES = cpu_count()
ATARI_BATCH, CARTPOLE_BATCH = 640, 8192


def shape(copies: int, batch: int) -> dict[str, int]:
    return {"copies": copies, "unroll": batch // copies}


def shared_out(actors: int, copies: int, batch: int) -> list[str]:
    """One batch from so many env copies in all."""
    words = [f"actors.count={actors}", f"actors.envs={copies // actors}"]
    return [*words, f"algorithm.unroll={batch // copies}", f"algorithm.batch_steps={batch}"]


def atari(game: str) -> tuple[dict, dict]:
    peers = {
        "sample_factory": [
            {"workers": CORES} | shape(32, ATARI_BATCH),
            {"workers": 1, "serial": True} | shape(128, ATARI_BATCH),
        ],
        "sb3": [{"threads": CORES} | shape(copies, ATARI_BATCH) for copies in (32, 128)],
        "rllib": [{"runners": count} | shape(32, ATARI_BATCH) for count in (1, CORES)],
    }
    env, split = f"env.id=ALE/{game.title()}-v5", shared_out(CORES, 32 * CORES, ATARI_BATCH)
    ppo = ["pong-ppo", env, "algorithm.epochs=1", f"algorithm.minibatch_steps={ATARI_BATCH}"]
    ours = {
        "a3c": ["pong-a3c", env, "actors.envs=32", f"algorithm.unroll={ATARI_BATCH // 32}"],
        "impala": ["pong-impala", env, *split],
        "ppo": [*ppo, *split],
    }
    # None of the peers has Muon, whose step is extra work.
    ours = {name: [*words, NO_MUON] for name, words in ours.items()}
    return {peer: [each | {"game": game} for each in tried] for peer, tried in peers.items()}, ours


def cartpole() -> tuple[dict, dict]:
    work = shape(64, CARTPOLE_BATCH) | {"game": None}
    peers = {
        "sample_factory": [work | {"workers": 1, "serial": serial} for serial in (False, True)],
        "sb3": [work | {"threads": threads} for threads in (1, CORES)],
        "rllib": [work | {"runners": runners} for runners in (1, CORES)],
    }
    return peers, {"impala": ["cartpole-impala", *shared_out(1, 64, CARTPOLE_BATCH)]}


def dqn() -> tuple[dict, dict]:
    work = {"game": "pong", "dqn": True, "copies": 16, "unroll": 4}
    peers = {"sb3": [work | {"threads": threads} for threads in (1, CORES)]}
    return peers, {"dqn": ["pong-dqn", "replay.min_size=500"]}


WORKS = {
    "pong": lambda: atari("pong"),
    "breakout": lambda: atari("breakout"),
    "cartpole": cartpole,
    "dqn": dqn,
}


def our_rate(words: list[str], settings: object, seconds: float) -> float:
    if settings.name != "dqn":
        return steady_rate(*words, seconds=seconds)
    # Its steps come in packets a second apart, so its updates give a finer measure.
    updates = steady_rate(*words, seconds=seconds, key="updates")
    return updates * settings.batch_size / settings.samples_per_insert


def compare(work: str, seconds: float) -> None:
    peers, ours = WORKS[work]()
    tried = []
    for peer, settings in (
        (name, each) for name in arguments.peers for each in peers.get(name, ())
    ):
        tried.append((rate := peer_runs.rate(peer, settings, seconds), peer, settings))
        print(f"{work}: {peer} {rate:,.0f} with {settings}", flush=True)
    _, fastest, settings = max(tried, key=lambda each: each[0])
    setups = {name: setup_of(*words) for name, words in ours.items()}
    theirs, costs, rates = [], [], {name: [] for name in ours}
    for _ in range(arguments.repeats):
        theirs.append(peer_runs.rate(fastest, settings, seconds))
        costs.append(costs_of(next(iter(setups.values()))))
        for name, words in ours.items():
            rates[name].append(our_rate(words, setups[name].settings, seconds))
    print(f"{work}: {fastest} {spread(theirs)}; {costs[-1]}")
    for name, each in rates.items():
        most = median(limit(setups[name], measured, CORES) for measured in costs)
        print(
            f"{work}: troupe {name} {spread(each)}, {median(each) / median(theirs):.2f}x;",
            f"{median(each) / most:.0%} of the limit",
            flush=True,
        )


def learn_pong(peer: str, seconds: float) -> None:
    settings = {"game": "pong", "own_recipe": True, "threads": CORES, "copies": 8, "unroll": 128}
    minutes = 0
    with closing(peer_runs.progress(peer, settings)) as reports:
        for report in reports:
            if report.seconds >= min(seconds, 60 * minutes):
                print(f"{peer}: {report}", flush=True)
                minutes += 1
            if report.seconds >= seconds:
                return


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
# Sample Factory's EnvPool has no build for Python 3.14.
parser.add_argument("--peers", nargs="+", default=["rllib", "sb3"])
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--seconds", type=float, default=10, help="measured for each setting")
parser.add_argument(
    "--learn-pong", choices=["sample_factory", "sb3"], help="instead, run its own Atari recipe"
)
arguments = parser.parse_args()
if arguments.learn_pong:
    learn_pong(arguments.learn_pong, arguments.seconds)
else:
    for work in arguments.works:
        compare(work, arguments.seconds)
