"""Evolution strategies (Salimans et al. 2017): a gradient estimated from the ranks of returns."""

from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from actors.agent import Arrays
from actors.seeds import env_seeds
from actors.settings import NonNegative, Positive, Whole
from learner.evolution.learner import evolving
from learner.evolution.settings import EvolutionSettings, PopulationSize, Repeats
from learner.evolution.strategy import Results, Strategy, Trials, fitness

_BETAS = np.array([0.9, 0.999], np.float32)


class ESSettings(EvolutionSettings):
    exact_seeds: ClassVar = False
    fixed_on_resume: ClassVar = ("virtual_batch",)
    image_defaults: ClassVar = {"virtual_batch": 128, "sigma": 0.02, "lr": 0.01}

    population: Annotated[PopulationSize, Field(ge=2)] = 128
    sigma: Positive = 0.05
    episodes_per_member: Repeats = 1
    centre_episodes: Repeats = 10
    mirrored: bool = True
    lr: Positive = 0.02
    weight_decay: NonNegative = 0.005
    virtual_batch: Annotated[Whole, Field(le=4096)] = 0

    @model_validator(mode="after")
    def _pairs_up(self) -> Self:
        if self.mirrored and self.population % 2:
            raise ValueError(
                f"algorithm.population is {self.population}, but mirrored members come in pairs. "
                "Make it even, or set algorithm.mirrored=false."
            )
        return self

    @property
    def centre_trials(self) -> int:
        return self.centre_episodes

    @property
    def reference_size(self) -> int:
        return self.virtual_batch


def centred_ranks(values: NDArray) -> NDArray[np.float64]:
    """Ranks from -1/2 to 1/2. Equal values share the mean of theirs."""
    ordered = np.sort(values)
    twice_rank = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1
    return (twice_rank - (len(values) - 1)) / (2 * (len(values) - 1))


class ESStrategy(Strategy[ESSettings]):
    def __init__(self, settings: ESSettings, noise: NDArray, weights: NDArray) -> None:
        super().__init__(settings, noise, weights)
        self._signs = np.array([1, -1] if settings.mirrored else [1], np.int8)
        self.state |= {
            "momentum": np.zeros_like(weights),
            "squares": np.zeros_like(weights),
            # Running products, since not every maths library rounds a power alike.
            "beta_powers": np.ones(2, np.float32),
        }

    def draw(self, rng: np.random.Generator) -> Trials:
        """Direction by direction, sign by sign, episode by episode; then the centre's."""
        settings, centre = self.settings, self.settings.centre_episodes
        directions, episodes = settings.population // len(self._signs), settings.episodes_per_member
        offsets, signs, seeds = np.broadcast_arrays(
            self.draw_offsets(rng, directions)[:, None, None],
            self._signs[:, None],
            env_seeds(rng, directions * episodes).reshape(directions, 1, episodes),
        )
        return Trials(
            np.append(offsets, np.zeros(centre, np.int64)),
            np.append(signs, np.zeros(centre, np.int8)),
            np.append(seeds, env_seeds(rng, centre)),
        )

    def step(self, results: Results) -> Arrays:
        settings, state, sides = self.settings, self.state, len(self._signs)
        members, episodes = np.s_[: -settings.centre_episodes], settings.episodes_per_member
        ranks = centred_ranks(fitness(results.returns[members], episodes))
        coefficients = ranks[::2] - ranks[1::2] if settings.mirrored else ranks
        gradient = self.combine(
            results.offsets[members][:: sides * episodes],
            coefficients / (settings.population * settings.sigma),
        )
        # Adam, with weight decay apart from it: inside, flat returns would let it wipe the weights.
        (beta1, beta2), powers = _BETAS, state["beta_powers"] * _BETAS
        momentum = beta1 * state["momentum"] + (1 - beta1) * gradient
        squares = beta2 * state["squares"] + (1 - beta2) * gradient * gradient
        ascent = momentum / (1 - powers[0]) / (np.sqrt(squares / (1 - powers[1])) + 1e-8)
        weights = state["weights"] + settings.lr * (
            ascent - settings.weight_decay * state["weights"]
        )
        return {"weights": weights, "momentum": momentum, "squares": squares, "beta_powers": powers}


ALGORITHM = evolving(ESSettings, ESStrategy)
