"""Hill climbing: a champion moves towards the mutants that beat it at the same tasks."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.seeds import env_seeds
from actors.settings import Positive
from learner.evolution.learner import evolving
from learner.evolution.settings import EvolutionSettings, PopulationSize, Repeats
from learner.evolution.strategy import Results, Strategy, Trials, fitness


class HillClimbSettings(EvolutionSettings):
    exact_seeds: ClassVar = True
    # From zero weights, the signal has to find its way through every hidden layer by chance.
    network_defaults: ClassVar = {"hidden": []}

    population: PopulationSize = 32
    sigma: Positive = 0.3
    episodes_per_member: Repeats = 4
    alpha: Positive = 0.5
    scale_by_fitness: bool = False

    @property
    def centre_trials(self) -> int:
        return self.episodes_per_member


class HillClimbStrategy(Strategy[HillClimbSettings]):
    def __init__(self, settings: HillClimbSettings, noise: NDArray, weights: NDArray) -> None:
        super().__init__(settings, noise, np.zeros_like(weights))

    def draw(self, rng: np.random.Generator) -> Trials:
        """Every mutant plays the round's tasks, and last the champion does."""
        mutants, tasks = self.settings.population, self.settings.episodes_per_member
        offsets = np.append(self.draw_offsets(rng, mutants), 0)
        signs = (np.arange(mutants + 1) < mutants).astype(np.int8)
        seeds = np.tile(env_seeds(rng, tasks), mutants + 1)
        return Trials(offsets.repeat(tasks), signs.repeat(tasks), seeds)

    def step(self, results: Results) -> Arrays:
        settings, tasks = self.settings, self.settings.episodes_per_member
        scores = fitness(results.returns, tasks)
        gains = scores[:-1] - scores[-1]
        pulls = gains if settings.scale_by_fitness else (gains > 0).astype(float)
        # (1 - alpha) champion + alpha mutant = champion + alpha sigma noise. Mutants that pull
        # neither way make no step, and so do not water the average down.
        share = settings.alpha * settings.sigma / max(1, int(np.count_nonzero(pulls)))
        step = self.combine(results.offsets[:-tasks:tasks], share * pulls)
        return {"weights": self.state["weights"] + step}


ALGORITHM = evolving(HillClimbSettings, HillClimbStrategy)
