"""The settings that ES and hill climbing share."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from actors.agent import Arrays
from actors.errors import InputError
from actors.policies.base import PolicySpec
from actors.policies.registry import make_policy
from actors.process import require_memory
from actors.seeds import stream
from actors.settings import Auto, Count, Positive
from learner.protocol import AlgorithmSettings, Plan

PopulationSize = Annotated[Count, Field(le=100_000)]
Repeats = Annotated[Count, Field(le=1000)]
_MEMBER_BYTES_PER_ACTOR, _MAX_ENVS = 128 << 20, 1024


class EvolutionSettings(AlgorithmSettings):
    head: ClassVar = "direct"
    uses_gradients: ClassVar[bool] = False
    plays_whole_games: ClassVar[bool] = True
    exact_seeds: ClassVar[bool]  # Whether the strategy is wrong unless trials get their seeds

    population: PopulationSize
    sigma: Positive
    episodes_per_member: Repeats
    survival_bonus: float = 0.0
    max_episode_steps: Count | Auto = "auto"
    noise_size: Annotated[Count, Field(le=2**32)] = 25_000_000

    @property
    def centre_trials(self) -> int:
        raise NotImplementedError

    @property
    def reference_size(self) -> int:
        """How many observations virtual batch normalisation uses; 0 switches it off."""
        return 0

    def plan(self, spec: PolicySpec) -> Plan:
        weights = len(make_policy(spec).flat)
        if weights >= self.noise_size:
            raise InputError(
                f"algorithm.noise_size ({self.noise_size:,}) must exceed the network's {weights:,} "
                "weights, best tenfold. Raise it, or choose a smaller network."
            )
        require_memory(4 * self.noise_size, "The noise table", "Lower algorithm.noise_size.")
        trials = self.population * self.episodes_per_member + self.centre_trials
        most = min(_MAX_ENVS, max(1, _MEMBER_BYTES_PER_ACTOR // (4 * weights)))
        return Plan(trials, True, "takes_turns", most, may_rest_envs=True)

    def scored_envs(self, total: int) -> int:
        return self.centre_trials

    def shared(self, seed: int) -> Arrays:
        return {"noise": stream(seed, 0).standard_normal(self.noise_size, np.float32)}
