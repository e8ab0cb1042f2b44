"""ES steps a second with a 64-64 policy, beside stepping the envs with no policy, and EvoTorch."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import peer_python, peer_rate, train

from actors.process import cpu_count

POPULATION = 128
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
EVOTORCH = f"""
import logging, sys, time, torch
from evotorch.algorithms import PGPE
from evotorch.neuroevolution import VecGymNE
logging.disable()
torch.set_num_threads(1)
network = "Linear(obs_length, 64) >> Tanh() >> Linear(64, 64) >> Tanh() >> Linear(64, act_length)"
problem = VecGymNE(sys.argv[1], network, observation_normalization=True, num_actors=None)
searcher = PGPE(
    problem, popsize={POPULATION // cpu_count()}, center_learning_rate=0.01,
    stdev_learning_rate=0.1, stdev_init=0.05,
)
searcher.step()
started, before = time.perf_counter(), problem.interaction_count
while time.perf_counter() - started < int(sys.argv[2]):
    searcher.step()
print((problem.interaction_count - before) / (time.perf_counter() - started))
"""


def on_every_core(python: Path, code: str, env: str, seconds: int) -> float:
    with ThreadPoolExecutor() as threads:
        rates = threads.map(lambda _: peer_rate(python, code, env, seconds), range(cpu_count()))
        return sum(rates)


def troupe_rate(env: str, backend: str, seconds: int) -> float:
    words = [f"env.id={env}", f"env.backend={backend}", f"stop.seconds={seconds}"]
    with train("algorithm.name=es", f"algorithm.population={POPULATION}", *words) as result:
        return result.rate("trained_steps", warm_up_s=0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("envs", nargs="*", default=["Acrobot-v1", "Swimmer-v5"])
parser.add_argument("--seconds", type=int, default=80, help="enough for several generations")
arguments = parser.parse_args()

evotorch = peer_python("evotorch", "evotorch==0.6.1")
for env in arguments.envs:
    for backend, name, python, code in [
        ("gymnasium", "the envs alone", Path(sys.executable), BARE),
        ("envpool", "EvoTorch", evotorch, EVOTORCH),
    ]:
        # For equally long, since episodes grow shorter and less alike as a search learns.
        theirs = on_every_core(python, code, env, arguments.seconds)
        ours = troupe_rate(env, backend, arguments.seconds)
        print(
            f"{env}, {backend}: {ours:,.0f}; {name}: {theirs:,.0f}; {ours / theirs:.2f}x",
            flush=True,
        )
