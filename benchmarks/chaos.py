"""A random fault every 20 s, in runs of every family. Each must recover, and solve CartPole.

Lost and cut-off nodes need a cluster, and are in tests/cluster/launch/test_cluster.py.
"""

import argparse
import fcntl
import json
import os
import pty
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from itertools import pairwise
from pathlib import Path

import psutil
import redis
from live import LiveRun, is_alive, wait_until

from learner import checkpoints

FAMILIES = {
    "a3c": ["actors.envs=16"],
    "ppo": [],
    "es": [
        "algorithm.population=16",
        "algorithm.centre_episodes=4",
        "algorithm.lr=0.05",
        "algorithm.noise_size=1e6",
    ],
    "apex": ["replay.store=redis", "replay.capacity=1e5", "algorithm.samples_per_insert=4"],
}
FAMILIES |= {
    f"{name}-learners": [*FAMILIES[name], "learner.count=2", "learner.timeout_s=8"]
    for name in ("ppo", "apex")
}
ACTOR_FAULTS = [
    *("kill_actor", "freeze_actor", "kill_all_actors"),
    *("env_raises", "env_exits", "env_blocks", "env_out_of_memory", "env_nan"),
]
DRIVER_FAULTS = [
    *("sigint", "sigterm", "sigkill", "truncate_checkpoint", "flip_byte", "fill_disk"),
    *("second_command", "stall_learner", "sighup"),
]
OUTPUT_FAULTS = [
    *("close_terminal", "close_terminal_of_background_run", "close_terminal_under_nohup"),
    *("close_pipe", "stall_reader"),
]
REPLAY_FAULTS = ["kill_replay_server", "kill_redis", "fill_redis"]
LEARNER_FAULTS = ["kill_learner", "freeze_learner"]
ACTORS = 2
LONGER_THAN_A_PROGRESS_LINE_S = 7


class Victim(LiveRun):
    """Each fault is a method, which raises if the run does not do what it must."""

    def __init__(self, scratch, family, seed, *more):
        settings = [f"algorithm.name={family.partition('-')[0]}", f"seed={seed}", *FAMILIES[family]]
        env = ["env.id=plain_envs:Fickle", f"env.kwargs.folder={scratch}"]
        limits = ["stop.steps=1e12", "checkpoint.every_s=2", "actors.timeout_s=8"]
        super().__init__(scratch, *settings, *env, *limits, f"actors.count={ACTORS}", *more)
        self._said, self._recovered = 0, None
        self.rng, self.damaged, self.exit_times = random.Random(f"{family}{seed}"), set(), []

    def suffer(self, fault):
        if self._recovered is not self.driver:
            self.recover()
        self._said = len(self.log.read_text())
        getattr(self, fault)()
        self.recover()

    def recover(self):
        """Until this very process has made updates with all of its actors."""
        status = self.folder.status
        self.wait_for(
            lambda: status.exists() and self.folder.read_status()["pid"] == self.driver.pid,
            "a start",
        )
        if self._recovered is not self.driver:
            time.sleep(1.5)  # The logs are cut back just after that.
            self._recovered = self.driver
        seconds = self.now("seconds")  # That line may be from before the fault.
        self.wait_for(lambda: self.now("seconds") > seconds, "a report")
        self.wait_for_actors(ACTORS)
        updates = self.now("updates")
        self.wait_for(lambda: self.now("updates") > updates, "an update", 120)

    def says(self, text, timeout_s=120):
        wait_until(lambda: text in self.log.read_text()[self._said :], timeout_s, repr(text))

    def kill_actor(self):
        self.rng.choice(self.actors()).kill()
        self.says("Its process died")

    def freeze_actor(self):
        (actor := self.rng.choice(self.actors())).suspend()
        self.says("finished no env step")
        wait_until(lambda: not is_alive(actor), 60, "the frozen actor's end")

    def kill_all_actors(self):
        for actor in self.actors():
            actor.kill()
        self.says("No actor is left")
        self.says("training goes on")

    def _lose_learner(self, strike):
        self.wait_for(lambda: self.now("learners") == 2, "both learners")
        time.sleep(self.rng.random())
        strike(learner := self.family("ray::RayLearner")[0])
        self.says("learners are at work again")
        wait_until(lambda: not is_alive(learner), 60, "the lost learner's end")

    kill_learner = partialmethod(_lose_learner, psutil.Process.kill)
    freeze_learner = partialmethod(_lose_learner, psutil.Process.suspend)

    def _env_fault(self, kind, text):
        (partial := self.log.with_name("partial")).write_text(kind)
        partial.rename(self.log.with_name("fault"))
        self.says(text)

    env_raises = partialmethod(_env_fault, "raise", "the simulator fell over")
    env_exits = partialmethod(_env_fault, "exit", "Its process died")
    env_blocks = partialmethod(_env_fault, "block", "finished no env step")
    env_out_of_memory = partialmethod(_env_fault, "memory", "MemoryError")
    env_nan = partialmethod(_env_fault, "nan", "reward on step")

    def _end(self, cause, status):
        family, started = self.family(), time.monotonic()
        cause()
        if (ended := self.driver.wait(120)) != status:
            raise RuntimeError(f"The exit status is {ended}:\n{self.log.read_text()[-3000:]}")
        took_s = time.monotonic() - started
        wait_until(lambda: not any(map(is_alive, family)), 30, "the orphans' end")
        self.check_folder()
        return took_s

    def _stop(self, signum, cause=None):
        """It must end by this signal, with all that it has learned saved and logged."""
        cause, steps = cause or (lambda: self.driver.send_signal(signum)), self.now("env_steps")
        self.exit_times.append(self._end(cause, 128 + signum))
        saved = checkpoints.load_newest(self.folder.checkpoints).run["tally"]["env_steps"]
        assert steps <= saved == self.now("env_steps"), "The checkpoint is not fresh."
        assert self.folder.read_status()["state"] == "stopped"

    def _signal(self, signum, cause=None):
        self._stop(signum, cause)
        self.start()

    sigint = partialmethod(_signal, signal.SIGINT)
    sigterm = partialmethod(_signal, signal.SIGTERM)
    sighup = partialmethod(_signal, signal.SIGHUP)

    def _move_to(self, output, prefix=(), **options):
        """Resume in a session of its own, which takes over the descriptor `output`."""
        self._stop(signal.SIGTERM)
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | options
        env = os.environ | {"TERM": "xterm"}
        self.launch(prefix=prefix, start_new_session=not prefix, env=env, **streams)
        os.close(output)
        self.recover()

    def _move_to_foreground(self, *prefix, **options):
        """Return a function that closes the terminal, and signals the job as a shell does."""
        terminal, output = pty.openpty()
        self._move_to(output, ["setsid", "--ctty", *prefix], stdin=output, **options)

        def hang_up():
            os.close(terminal)
            os.killpg(self.driver.pid, signal.SIGHUP)

        return hang_up

    def _trains_on(self, cause):
        restarts = self.now("actor_restarts")
        cause()
        time.sleep(LONGER_THAN_A_PROGRESS_LINE_S)
        self.recover()
        assert self.now("actor_restarts") == restarts, "An actor was lost."

    def _ctrl_c(self):
        self._signal(signal.SIGINT, lambda: os.killpg(self.driver.pid, signal.SIGINT))

    def close_terminal(self):
        self._signal(signal.SIGHUP, self._move_to_foreground())

    def close_terminal_under_nohup(self):
        # With stdout on the terminal, nohup would leave its nohup.out among the benchmarks.
        self._trains_on(self._move_to_foreground("nohup", stdout=subprocess.DEVNULL))
        self.sigterm()

    def close_terminal_of_background_run(self):
        """Its shell has exited, so no SIGHUP comes."""
        terminal, output = pty.openpty()
        self._move_to(output)
        self._trains_on(lambda: os.close(terminal))
        self.sigterm()

    def close_pipe(self):
        reader, output = os.pipe()
        self._move_to(output)
        self._trains_on(lambda: os.close(reader))
        self._ctrl_c()

    def stall_reader(self):
        """The pipe is full from the start, since progress lines would take hours to fill it."""
        reader, output = os.pipe()
        os.write(output, bytes(fcntl.fcntl(output, fcntl.F_GETPIPE_SZ)))
        with os.fdopen(reader):
            self._move_to(output)
            self._trains_on(lambda: None)
            self._ctrl_c()

    def sigkill(self, damage=None):
        """Half of the time, while a checkpoint is being written."""
        deadline = time.monotonic() + 3 * self.rng.getrandbits(1)

        def kill():
            while (
                time.monotonic() < deadline
                and not (self.folder.checkpoints / "partial.tmp").exists()
            ):
                pass
            self.driver.kill()

        self._end(kill, -signal.SIGKILL)
        if damage:
            newest = max(self.folder.checkpoints.glob("0*"))
            newest.write_bytes(damage(newest.read_bytes()))
            self.damaged.add(newest)
        self.start()
        if damage:
            self.says(f"{newest.name} is damaged")

    def truncate_checkpoint(self):
        self.sigkill(lambda data: data[: self.rng.randrange(len(data))])

    def flip_byte(self):
        def flip(data):
            at = self.rng.randrange(len(data))
            return data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]

        self.sigkill(flip)

    def fill_disk(self, restart=True):
        """A limit of 1 kB on files needs no rights, and fails writes as a full disk does."""
        self._end(lambda: self.driver.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000)), 1)
        self.says("Earlier checkpoints are whole")
        if restart:
            self.start()

    def second_command(self):
        result = subprocess.run(
            self.words, cwd=Path(__file__).parent, capture_output=True, text=True
        )
        assert (result.returncode, "Another troupe" in result.stderr) == (2, True), result.stderr

    def stall_learner(self):
        sizes, family = [], self.family()
        self.driver.suspend()
        for _ in range(2):
            time.sleep(5)
            sizes.append(sum(each.memory_info().rss for each in family if is_alive(each)))
        self.driver.resume()
        assert sizes[1] < 1.02 * sizes[0], f"Memory grows while the learner stalls: {sizes}"

    def kill_replay_server(self):
        lost, size, restarts = map(self.now, ("replay_lost", "replay_size", "replay_restarts"))
        self.family("replay_server.hosting.process")[0].kill()
        self.wait_for(
            lambda: self.now("replay_restarts") > restarts and self.now("replay_up"), "it"
        )
        assert self.now("replay_lost") == lost and self.now("replay_size") >= size

    def _redis(self):
        return next(each for each in self.family("redis-server") if each.name() == "redis-server")

    def kill_redis(self):
        self._redis().kill()
        self.says("back from the checkpoint")

    def fill_redis(self):
        lost = self.now("replay_lost")
        with redis.Redis(unix_socket_path=f"{self._redis().cwd()}/socket") as direct:
            memory = direct.info("memory")
            direct.config_set("maxmemory", memory["used_memory"] - 50_000)
            self.wait_for(lambda: self.now("replay_lost") > lost, "a loss to be counted")
            direct.config_set("maxmemory", memory["maxmemory"])

    def check_folder(self):
        for path in set(self.folder.checkpoints.glob("0*")) - self.damaged:
            assert all(each.isfinite().all() for each in checkpoints.load(path).weights.values())
        for log, keys in {
            self.folder.metrics: ("seconds", "updates"),
            self.folder.episodes: (),
        }.items():
            rows = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
            for key in ("env_steps", *keys):
                assert all(a[key] <= b[key] for a, b in pairwise(rows)), f"{key} runs backwards."

    def solve(self):
        self._end(self.driver.terminate, 128 + signal.SIGTERM)
        assert self.start("stop.return=475").driver.wait(1200) == 0
        self.check_folder()


def torment(family, arguments):
    faults = ACTOR_FAULTS + DRIVER_FAULTS + OUTPUT_FAULTS + REPLAY_FAULTS * 2 * ("apex" in family)
    faults += LEARNER_FAULTS * 8 * ("learners" in family)
    with tempfile.TemporaryDirectory() as scratch, Victim(scratch, family, arguments.seed) as run:
        chosen = arguments.only or run.rng.choices(faults, k=arguments.faults // len(FAMILIES))
        for number, fault in enumerate(chosen, 1):
            started = time.monotonic()
            try:
                run.suffer(fault)
            except Exception as error:
                print(
                    f"{family} FAILED at {fault}: {error!r:.200}\n{run.log.read_text()[-1500:]}",
                    flush=True,
                )
                raise
            print(f"{family} {number}: {fault}, {time.monotonic() - started:.0f} s", flush=True)
            time.sleep(max(0, started + arguments.every - time.monotonic()))
        run.solve()
        slowest_s = max(run.exit_times, default=0)
        print(f"{family} scores {run.now('return_mean'):.0f}; slowest exit {slowest_s:.1f} s")
        return chosen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--faults", type=int, default=200, help="over all families")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="these, once each")
    parser.add_argument("--every", type=float, default=20, help="seconds, in each run")
    parser.add_argument("--parallel", type=int, default=4, help="runs at once")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.parallel) as threads:
        done = threads.map(lambda family: torment(family, arguments), arguments.families)
        print("Survived:", dict(Counter(fault for faults in done for fault in faults)))
