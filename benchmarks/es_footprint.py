"""ES's bytes on the wire per generation by size of network, and its memory by number of actors."""

import logging
import pickle
import tempfile
from statistics import median

from harness import train

import troupe
from learner.evolution.learner import EvolutionLearner

CARTPOLE = {"env.id": "CartPole-v1", "env.kwargs.max_episode_steps": 5, "algorithm.name": "es"}


def bytes_per_generation(hidden: list[int]) -> tuple[int, float]:
    """Every order and packet of a run on Ray, pickled as Ray would, but for Ray's own headers."""
    sizes: dict[int, int] = {}
    orders, receive = EvolutionLearner.orders, EvolutionLearner.receive

    def count(learner: EvolutionLearner, message: object) -> None:
        sizes[learner.version] = sizes.get(learner.version, 0) + len(pickle.dumps(message))

    def counted_orders(learner, actors):
        for actor, order in orders(learner, actors):
            count(learner, order)
            yield actor, order

    def counted_receive(learner, actor, packet):
        count(learner, packet)
        return receive(learner, actor, packet)

    EvolutionLearner.orders, EvolutionLearner.receive = counted_orders, counted_receive
    with tempfile.TemporaryDirectory() as out:
        more = {"network.hidden": hidden, "actors.count": 2, "stop.steps": 12_000, "out": out}
        troupe.train(CARTPOLE, more)
        weights = len(troupe.load_policy(out)._policy.flat)
    EvolutionLearner.orders, EvolutionLearner.receive = orders, receive
    return weights, median(sizes.values())


logging.getLogger("troupe").setLevel(logging.WARNING)
for hidden in ([64, 64], [1000, 1000]):
    weights, size = bytes_per_generation(hidden)
    print(f"{weights:,} weights: {size:,.0f} bytes in the median generation", flush=True)

for actors in (1, 4):
    memory = []
    for floats in (10**6, 251 * 10**6):
        words = [f"{key}={value}" for key, value in CARTPOLE.items()]
        words += [f"actors.count={actors}", f"algorithm.noise_size={floats}", "stop.seconds=25"]
        with train(*words, memory_every_s=2) as result:
            memory.append(result.memory_gb[10])
    print(f"{actors} actors: 1 GB more noise takes {memory[1] - memory[0]:.2f} GB more memory")
