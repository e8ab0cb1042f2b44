"""Shock for two: a league against plain self-play and its own past, and many snapshots."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from harness import TROUPE, Result, train

import troupe


def decided(result):
    return result.wins / max(1, result.wins + result.losses)


def duel(overrides):
    plain = "league={opponents: latest, exploiters: 0}"
    with train("shockduel", *overrides) as league, train("shockduel", plain, *overrides) as other:
        for name, rival in [("plain self-play", other.folder), ("random", "random")]:
            result = troupe.match(league.folder, rival, 1000)
            print(
                f"against {name}: {decided(result):.1%} of decided games. {result.summary()}",
                flush=True,
            )
        last = json.loads((league.folder / "league.jsonl").read_text().splitlines()[-1])
        results = [
            troupe.match(league.folder, f"snapshot:{s['number']}", 256) for s in last["snapshots"]
        ]
        worst = min(results, key=lambda each: each.points)
        print(f"against the hardest of its {len(results)} snapshots: {worst.summary()}")


def snapshots(overrides):
    """On Ray, with networks wide enough for their weights to show in an actor's memory."""
    words = [
        "shockduel",
        "network.hidden=[256,256]",
        "algorithm.batch_steps=1024",
        "eval.episodes=0",
    ]
    words += ["league.snapshot_every_steps=1", "stop.seconds=40", *overrides]
    for size in (16, 160):
        with tempfile.TemporaryDirectory() as scratch:
            result = Result(Path(scratch, "run"))
            command = [TROUPE, "train", *words, f"league.size={size}", f"out={result.folder}"]
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as run:
                time.sleep(37)
                children = psutil.Process(run.pid).children(recursive=True)
                actors = [each for each in children if "RayWorker" in " ".join(each.cmdline())]
                memory = max(each.memory_full_info().pss for each in actors)
            held = result.read_metrics()[-1]["league_snapshots"]
            cost = 1e6 / 2 / result.rate("trained_steps", 15)
            print(
                f"{held:.0f} snapshots: {cost:.1f} µs an agent-step, {memory / 1e6:.0f} MB an actor"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=(parts := {each.__name__: each for each in (duel, snapshots)})
    )
    parser.add_argument("overrides", nargs="*", help="key=value")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.overrides)
