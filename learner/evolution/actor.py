"""The actor of ES and hill climbing: it plays trials, and keeps its own copy of the strategy."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.envs.vec_env import make_vec_env
from actors.networks.normalization import Moments
from actors.policies.population import PopulationAgent, normalize_virtually
from actors.policies.registry import make_policy
from actors.rollouts.episodes import play, random_observations
from learner.evolution.settings import EvolutionSettings
from learner.evolution.strategy import Results, Strategy, Trials
from learner.protocol import ActorContext, Packet, Params, Setup


@dataclass(frozen=True)
class Assignment:
    """Part of a generation, with what the actor has missed since its last one."""

    missed: list[Results]
    checksum: int  # Of the strategy once those are applied
    scaling: Arrays
    trials: Trials


@dataclass(frozen=True)
class Report:
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    moments: Moments | None


class EvolutionActor:
    """Answers an `Assignment` with a `Report`, or with None if its copy has drifted.

    With no task, it answers with reference observations for virtual batch normalisation.
    """

    def __init__(
        self, strategy: type[Strategy], setup: Setup[EvolutionSettings], context: ActorContext
    ) -> None:
        self._settings, self._context = setup.settings, context
        self._policy = make_policy(setup.spec)
        self.strategy = strategy(setup.settings, setup.shared["noise"], self._policy.flat.numpy())
        self._reference: NDArray | None = None
        self._version = -1
        limit = setup.settings.max_episode_steps
        self._max_length = setup.source.max_length if limit == "auto" else limit
        self._scratch = torch.zeros(setup.copies, len(self._policy.flat))
        self._envs = make_vec_env(
            setup.source, self._policy.codecs, setup.copies,
            subsets=True, exact_seeds=setup.settings.exact_seeds, on_step=context.on_step,
        )  # fmt: skip
        self.close = self._envs.close

    def set_params(self, params: Params) -> None:
        self.strategy.state = {name: params.arrays[name].copy() for name in self.strategy.state}
        self._reference, self._version = params.arrays.get("reference"), params.version

    @torch.inference_mode()
    def collect(self, task: Assignment | None) -> Packet:
        if task is None:
            count, context = self._settings.reference_size, self._context
            seen, steps = random_observations(self._envs, count, context.rng, context.on_step)
            return Packet(self._version, steps, [], seen)

        for results in task.missed:
            self.strategy.apply(results)
            self._version += 1
        if self.strategy.checksum() != task.checksum:
            return Packet(self._version, 0, [], None)
        self._policy.load(task.scaling)
        offsets, signs = task.trials.offsets.tolist(), task.trials.signs.tolist()
        population = PopulationAgent(
            self._policy,
            self._scratch[: len(offsets)],
            lambda trial, out: self._write_member(offsets[trial], signs[trial], out),
        )
        seeds, on_step = task.trials.seeds, self._context.on_step
        played = play(self._envs, population, seeds, self._max_length, lambda *_: on_step())
        report = Report(played.scores, played.lengths, population.moments)
        centre = played.episodes(task.trials.signs == 0)
        return Packet(self._version, int(played.lengths.sum()), centre, report)

    def _write_member(self, offset: int, sign: int, out: NDArray) -> None:
        self.strategy.write_member(offset, sign, out)
        if self._reference is not None:
            self._policy.load({"flat": out})
            normalize_virtually(self._policy, self._reference)
            out[:] = self._policy.flat.numpy()
            self._context.on_step()  # Doing this for every env can take a while.
