"""8 learners and 64 actors on four nodes in network namespaces, against 1 and 8.

Env steps and updates sleep, so that two cores can stand in for 72. The batch is the same in both.
It needs root, and 32 GB of memory, of which a third may be swap.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

from live import wait_until
from on_nodes import SLEEPING, NamespaceLab

from cluster.run_folder import RunFolder


def rate(lab, learners, seconds):
    name, actors = f"with{learners}", 8 * learners
    sizes = f"learner.count={learners}", "actors.count=8", "algorithm.batch_steps=4096"
    words = *SLEEPING, *sizes, "eval.episodes=0", "stop.steps=1e15", f"out={name}"
    submitting, folder = lab.start("submit", lab.file, *words), RunFolder(lab.run_folder(name))

    def last():
        return (folder.recent_metrics() or [{}])[-1]

    def after_an_update():
        updates = last()["updates"]
        wait_until(lambda: last()["updates"] > updates, 60, "an update")
        return last()

    wait_until(lambda: last().get("updates"), 300, "the first update")
    for count in range(22, actors + 1, 14):  # In turns, so that two cores are not swamped.
        lab.troupe("scale", name, count, "--cluster", lab.file)
        wait_until(lambda count=count: last()["actors"] == count, 180, f"{count} actors")
    time.sleep(10)
    first, _, end = after_an_update(), time.sleep(seconds), after_an_update()
    assert (end["learners"], end["learner_restarts"]) == (learners, 0)
    submitting.kill()
    lab.troupe("stop", name, "--cluster", lab.file)
    return (end["trained_steps"] - first["trained_steps"]) / (end["seconds"] - first["seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("probes.py", "plain_envs.py"):
            shutil.copy(Path(__file__).with_name(name), scratch)
        with NamespaceLab(Path(scratch), cpus=24, workers=3) as lab:
            # All nodes see one machine's memory, and would kill workers before it swaps.
            for role in ("head", "worker"):
                commands = lab.config[f"{role}_start_ray_commands"]
                commands[0] = f"RAY_memory_monitor_refresh_ms=0 {commands[0]}"
            lab.file.write_text(json.dumps(lab.config))
            for name in lab.names[2:]:
                lab.add(name)
            lab.up()
            one, eight = (rate(lab, learners, arguments.seconds) for learners in (1, 8))
    print(
        f"{one:,.0f} steps a second with one, {eight:,.0f} with 8: {eight / one / 8:.0%} of linear"
    )
