"""The longest gap between updates around checkpoints, with a million Atari transitions stored."""

import tempfile
import time

from live import LiveRun

EVERY_S = 60
words = [
    "algorithm.name=probes:Filling",
    "env.id=ALE/Breakout-v5",
    "actors.count=1",
    "stop.steps=1e12",
]
words += ["replay.min_size=100", "algorithm.samples_per_insert=null", "algorithm.batch_size=32"]
with (
    tempfile.TemporaryDirectory() as scratch,
    LiveRun(scratch, *words, f"checkpoint.every_s={EVERY_S}") as run,
):
    run.wait_for(lambda: run.now("replay_size") == 10**6, "a full replay")
    for _ in range(2):
        newest, spent = max(run.folder.checkpoints.glob("0*")), run.now("time/learner_checkpoint")
        written = sum(path.stat().st_size for path in run.folder.replay.glob("*"))
        run.wait_for(lambda n=newest: max(run.folder.checkpoints.glob("0*")) != n, "a checkpoint")
        time.sleep(3)
        written = sum(path.stat().st_size for path in run.folder.replay.glob("*")) - written
        print(
            f"{written / 1e6:,.0f} MB more of replay on disk; training paused for "
            f"{run.now('time/learner_checkpoint') - spent:.2f} s, and the longest gap between "
            f"updates was {run.now('longest_gap_s'):.2f} s"
        )
