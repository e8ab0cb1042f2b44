"""Checks a machine with a CUDA GPU in a few minutes, with neither Ray nor Redis.

Each check runs in a process of its own. The exit status is 1 if any has failed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))  # For its small envs
ON_GPU = {"cluster.address": "serial", "learner.device": "cuda", "stop.seconds": 90}
PIXELS = {"env.id": "plain_envs:Catch", "stop.return": 0.9}
TIMEOUT_S = 200


def graphs():
    """Each kind of recorded update against the plain one."""
    from gpu_cases import CASES, trained

    from learner.training import cuda_graph
    from learner.training.publishing import Publisher

    def without_lag(learner):
        learner.publisher = Publisher(learner.policy)

    torch.backends.cudnn.deterministic = True
    for name, settings in CASES.items():
        recorded, _ = trained(settings, without_lag, "cuda")
        for trainer in recorded.trainers.values():
            assert trainer.backward.recordings and trainer.descend.recordings, f"{name}: no graph."
        with patch.object(cuda_graph, "_WARM_UP_CALLS", 10**9):
            plain, _ = trained(settings, without_lag, "cuda")
        gap = (recorded.policy.flat - plain.policy.flat).abs().max()
        print(f"{name}: after ten updates, the weights differ by {gap:.1e} at most")
        assert gap < 1e-4


def failed_recording():
    """Work that reads a value goes on without a graph, and later graphs still record."""
    from learner.training.cuda_graph import Graphed

    for read, is_recordable in ((float, False), (torch.clone, True)):
        total = torch.zeros((), device="cuda")

        def add(batch, total=total, read=read):
            return {"total": total.add_(read(batch["x"] + 0 * torch.rand_like(total)))}

        graphed = Graphed(add, [total])
        graphed.switch(True)
        for number in range(1, 8):
            graphed({"x": torch.full_like(total, number)})
        assert (total.item(), graphed.is_on) == (28, is_recordable)
        assert torch.cuda.current_stream() == torch.cuda.default_stream()


def _learn(name, experiment, more):
    import troupe

    run = troupe.train(experiment, ON_GPU | more | {"out": name})
    mean = troupe.evaluate(run.path, episodes=30).mean
    print(f"{name}: {run.stopped_by} after {run.metrics['seconds']:.0f} s, and scores {mean:.2f}")
    assert run.stopped_by == "stop.return"
    return run


def cartpole():
    """CartPole and Pendulum are learned, and a run goes on without the GPU."""
    import troupe

    for recipe in ("pendulum-sac", "pendulum-td3", "cartpole-apex"):
        _learn(recipe, recipe, {"replay.store": "memory"})
    for recipe in ("cartpole-ppo", "cartpole-impala"):
        run = _learn(recipe, recipe, {})
    stop = {"return": None, "seconds": None, "updates": run.metrics["updates"] + 5}
    assert troupe.resume(run.path, {"learner.device": "cpu", "stop": stop}).stopped_by


def pixels():
    """A task on images is learned."""
    for name in ("pqn", "ppo"):
        _learn(name, PIXELS, {"algorithm.name": name})


def actors():
    """Every kind of actor learns while it acts on the GPU, and so does a user's GRU."""
    from helpers import tiny

    def cue(name, **kwargs):
        evaluated = {"stop.steps": 50_000, "stop.return": 1, "eval.episodes": "auto"}
        return tiny(name, "Cue", **kwargs) | evaluated | {"algorithm.lr": 1e-3}

    acting = {"actors.device": "cuda"}
    for name in ("a3c", "impala", "ppo", "pqn", "apex"):
        _learn(name, cue(name, space="image"), acting)
    _learn("a2c-lstm", cue("a2c"), acting | {"network.lstm": True})
    _learn("gru", cue("ppo"), acting | {"network.name": "custom_parts:WithGRU"})


def learners():
    """Two learners on NCCL make the updates of one. It needs two GPUs."""
    from helpers import tiny, train

    from cluster.run_folder import RunFolder

    if torch.cuda.device_count() < 2:
        return print("not checked, since there is one GPU")
    for name in ("impala", "ppo"):
        settings = tiny(name, "Cue", 10**6) | ON_GPU | {"stop.updates": 8, "algorithm.max_lag": 0}
        runs = [train(f"{name}{count}", settings, {"learner.count": count}) for count in (1, 2)]
        weights = (RunFolder(run.path).load_checkpoint().weights for run in runs)
        torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def speed():
    """The learner alone, beside a plain PyTorch loop."""
    words = HERE / "learner_throughput.py", "--seconds", "3", "--batches", "640", "2560", "10240"
    subprocess.run([sys.executable, *words], check=True)


CHECKS = {
    check.__name__: check
    for check in (graphs, failed_recording, cartpole, pixels, actors, learners, speed)
}


def passes(name):
    with tempfile.TemporaryDirectory() as scratch:
        words, started = [sys.executable, Path(__file__).resolve(), name], time.monotonic()
        try:
            done = subprocess.run(words, cwd=scratch, capture_output=True, timeout=TIMEOUT_S)
            has_passed = done.returncode == 0
        except subprocess.TimeoutExpired as timeout:
            done, has_passed = timeout, False
    verdict = f"{'ok' if has_passed else 'FAILED'} in {time.monotonic() - started:.0f} s"
    output = (done.stdout or b"") + (b"" if has_passed else (done.stderr or b"")[-3000:])
    print(f"{CHECKS[name].__doc__} {verdict}\n{output.decode(errors='replace')}", flush=True)
    return has_passed


if __name__ == "__main__":
    from cluster.run.devices import gpu_count, gpu_problem

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=list(CHECKS), help="this one, in this process")
    if only := parser.parse_args().check:
        sys.exit(CHECKS[only]())
    if (problem := gpu_problem()) or not gpu_count():
        sys.exit(problem or "This machine has no CUDA GPU.")
    print(
        f"{gpu_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}\n", flush=True
    )
    *untimed, timed = CHECKS
    with ThreadPoolExecutor(max(1, os.process_cpu_count() // 2)) as threads:
        results = list(threads.map(passes, untimed))
    sys.exit(not all([*results, passes(timed)]))
