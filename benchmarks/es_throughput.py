"""ES steps a second with a 64-64 policy, beside stepping the envs with no policy, and EvoTorch."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import peer_python, peer_rate, train

from replay_server.limits import cpu_count

BARE = """
import sys, time, gymnasium
envs = gymnasium.make_vec(sys.argv[1], 64, "sync")
envs.reset(seed=0)
actions = [envs.action_space.sample() for _ in range(100)]
started, steps = time.perf_counter(), 0
while time.perf_counter() - started < 8:
    envs.step(actions[steps // 64 % 100])
    steps += 64
print(steps / (time.perf_counter() - started))
"""
# One process per core, each without Ray, which spares EvoTorch all communication.
EVOTORCH = """
import logging, sys, time, torch
torch.jit.script = lambda function: function  # EvoTorch still uses it, and torch has dropped it.
from evotorch.algorithms import PGPE
from evotorch.neuroevolution import VecGymNE
logging.disable()
torch.set_num_threads(1)
network = "Linear(obs_length, 64) >> Tanh() >> Linear(64, 64) >> Tanh() >> Linear(64, act_length)"
problem = VecGymNE(sys.argv[1], network, observation_normalization=True, num_actors=None)
searcher = PGPE(
    problem, popsize=int(sys.argv[3]), center_learning_rate=0.01,
    stdev_learning_rate=0.1, stdev_init=0.05,
)
searcher.step()
started, before = time.perf_counter(), problem.interaction_count
while time.perf_counter() - started < int(sys.argv[2]):
    searcher.step()
print((problem.interaction_count - before) / (time.perf_counter() - started))
"""


def on_every_core(python: Path, code: str, env: str) -> float:
    # For as long as troupe runs, since episodes grow shorter and less alike as a search learns.
    words = env, arguments.seconds, arguments.population // cpu_count()
    with ThreadPoolExecutor() as threads:
        return sum(threads.map(lambda _: peer_rate(python, code, *words), range(cpu_count())))


def troupe_rate(env: str, backend: str) -> float:
    words = [f"env.id={env}", f"env.backend={backend}", f"stop.seconds={arguments.seconds}"]
    with train("algorithm.name=es", f"algorithm.population={arguments.population}", *words) as run:
        print(f"  the actors' time: {run.actor_shares()}")
        return run.rate("trained_steps", warm_up_s=0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("envs", nargs="*", default=["Acrobot-v1", "Swimmer-v5"])
parser.add_argument("--backends", nargs="+", default=["gymnasium", "envpool"])
parser.add_argument("--population", type=int, default=128)
parser.add_argument("--seconds", type=int, default=80, help="enough for several generations")
arguments = parser.parse_args()

rivals = {
    "gymnasium": ("the envs alone", Path(sys.executable), BARE),
    "envpool": ("EvoTorch", peer_python("evotorch"), EVOTORCH),
}
for env in arguments.envs:
    for backend in arguments.backends:
        name, python, code = rivals[backend]
        theirs, ours = on_every_core(python, code, env), troupe_rate(env, backend)
        if backend == "gymnasium":  # It is short, and a machine's speed drifts.
            theirs = (theirs + on_every_core(python, code, env)) / 2
        print(
            f"{env}, {backend}: {ours:,.0f}; {name}: {theirs:,.0f}; {ours / theirs:.2f}x",
            flush=True,
        )
