import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
from forked import Forked
from gymnasium import spaces

import troupe
from actors.policies import registry
from actors.policies.base import ACTION, PolicySpec
from actors.seeds import stream
from actors.spaces.descriptions import describe_actions, describe_observations
from cluster.run.replay import RunReplay
from cluster.run.resolution import resolve
from cluster.run_folder import RunFolder
from learner.protocol import ActorContext
from troupe.experiments import override

GRADIENT_ALGORITHMS = ["a3c", "impala", "ppo", "pqn"]
TEXTBOOK_ALGORITHMS = ["a2c", "q_actor_critic", "reinforce"]
REPLAY_ALGORITHMS = ["apex", "dqn"]
BOX_ALGORITHMS = ["sac", "td3"]
TESTS = Path(__file__).parent
CHECKOUT = TESTS.parent
TROUPE = str(Path(sys.executable).with_name("troupe"))
VECTOR = spaces.Box(-1, 1, (3,))


def make_policy(
    network="mlp", observations=VECTOR, actions=None, head="actor_critic", seed=0, **more
):
    described = describe_observations(observations), describe_actions(actions or spaces.Discrete(3))
    return registry.make_policy(
        PolicySpec(*described, 1, network, [8, 8], True, head, **more), seed
    )


def action_outputs(policy, observations):
    return policy(observations, want=ACTION)[0]["action"]


def outputs_and_values(policy, *inputs):
    heads, _ = policy(*inputs)
    return heads["action"], heads["value"]


def step(optimizer, lr, muon_lr=0.0):
    optimizer.set_rates(lr, muon_lr)
    return optimizer.apply()


def tiny(algorithm, env, steps=1000, **kwargs):
    """A serial experiment on one of `tiny_envs`, with batches small enough for many updates."""
    settings = {
        "env.id": f"tiny_envs:{env}-v0",
        "env.kwargs": kwargs,
        "algorithm.name": algorithm,
        "actors.envs": 4,
        "cluster.address": "serial",
        "stop.steps": steps,
        "eval.episodes": 0,  # It would cost more than so short a run.
    }
    if algorithm == "bc":
        return settings | {"algorithm.batch_size": 32, "learner.threads": 1}
    if algorithm in ("es", "hill_climb"):
        settings |= {"algorithm.population": 8, "algorithm.noise_size": 10**6}
    else:
        settings |= {"algorithm.lr": 3e-3, "learner.threads": 1}
        settings |= {"actors.envs": 8} if algorithm == "reinforce" else {"algorithm.unroll": 16}
    if algorithm in ("impala", "ppo", "pqn", "q_actor_critic", "gail", "airl", "option_critic"):
        settings["algorithm.batch_steps"] = 64
    if algorithm in (*REPLAY_ALGORITHMS, *BOX_ALGORITHMS, "rainbow", "r2d2"):
        settings |= {"replay.store": "memory", "replay.min_size": 50, "algorithm.batch_size": 32}
        settings |= {"algorithm.samples_per_insert": 2}
        settings |= (
            {"algorithm.tau": 0.2} if algorithm in BOX_ALGORITHMS else {"algorithm.target_every": 5}
        )
    if algorithm in ("dagger", "pets"):
        settings |= {"replay.store": "memory", "replay.min_size": 50, "algorithm.batch_size": 32}
        settings["algorithm.samples_per_insert"] = 8
    if algorithm == "r2d2":
        settings |= {"algorithm.batch_size": 4, "algorithm.burn_in": 2, "network.lstm_size": 8}
        settings["algorithm.samples_per_insert"] = 4
    if algorithm in BOX_ALGORITHMS:
        settings["network.hidden"] = [32, 32]
    return settings


def train(folder, settings, more=None):
    return troupe.train(settings | {"out": folder}, more)


def actor_and_learner(settings, device="cpu", stack=None):
    """An algorithm's actor and learner, with no pool between them. A replay needs an ExitStack."""
    resolved = resolve(override({}, settings))
    setup, access = resolved.setup, stack and RunReplay(resolved, Path(), None, stack).access
    setup = replace(setup, shared=setup.settings.shared(setup.seed), replay=access)
    algorithm = resolved.algorithm
    actor = algorithm.actor(setup, ActorContext(stream(0), 1, lambda: None))
    return actor, algorithm.learner(setup, device)


def lines(run, name):
    return [json.loads(line) for line in (Path(run) / f"{name}.jsonl").read_text().splitlines()]


def words(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def start(folder, *arguments, program=None):
    """Start the command in a user's folder, which holds `tiny_envs.py`.

    It is forked, unless `program` gives the words that start it afresh.
    """
    shutil.copy(TESTS / "tiny_envs.py", folder)
    if not program:
        return Forked(arguments, folder)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [*program, *map(str, arguments)], cwd=folder, start_new_session=True, **pipes
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def command(folder, *arguments, program=None):
    return finish(start(folder, *arguments, program=program))


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def wait_for_updates(run):
    path = Path(run) / "metrics.jsonl"
    wait_until(lambda: path.exists() and '"grad_norm"' in path.read_text())


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def last_metrics(run):
    return (RunFolder(run).recent_metrics() or [{}])[-1]
