"""The actor half of ES and hill climbing: it plays trials, and keeps its own copy of the search."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from actors.envs.vec_env import make_arena
from actors.networks.normalization import Moments
from actors.policies.base import Arrays, Policy
from actors.policies.population import Population, normalize_virtually
from actors.rollouts.episodes import play, random_observations
from actors.rollouts.unrolls import Episode
from learner.evolution.strategy import EvolutionSettings, Results, Strategy, Trials
from learner.protocol import ActorContext, Packet, Params, Setup


@dataclass(frozen=True)
class Assignment:
    """Part of a generation, with what the actor has missed since its last one."""

    missed: list[Results]
    checksum: int  # Of the search once those are applied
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
        self, search: type[Strategy], setup: Setup[EvolutionSettings], context: ActorContext
    ) -> None:
        self._settings, self._context = setup.settings, context
        self._policy = Policy(setup.spec)
        self.search = search(setup.settings, setup.shared["noise"], self._policy.flat.numpy())
        self._reference: NDArray | None = None
        self._version = -1
        limit = setup.settings.max_episode_steps
        self._max_length = setup.source.max_length if limit == "auto" else limit
        self._seats = torch.zeros(setup.copies, len(self._policy.flat))
        self._arena = make_arena(
            setup.source, self._policy, setup.copies, setup.settings.exact_seeds, context.on_step
        )

    def set_params(self, params: Params) -> None:
        self.search.state = {name: params.arrays[name].copy() for name in self.search.state}
        self._reference, self._version = params.arrays.get("reference"), params.version

    @torch.inference_mode()
    def collect(self, task: Assignment | None) -> Packet:
        if task is None:
            count, context = self._settings.reference_size, self._context
            seen, steps = random_observations(
                self._arena, self._policy, count, context.rng, context.on_step
            )
            return Packet(self._version, steps, [], seen)

        for results in task.missed:
            self.search.apply(results)
            self._version += 1
        if self.search.checksum() != task.checksum:
            return Packet(self._version, 0, [], None)
        self._policy.load(task.scaling)
        offsets, signs = task.trials.offsets.tolist(), task.trials.signs.tolist()
        population = Population(
            self._policy,
            self._seats[: len(offsets)],
            lambda trial, out: self._write_member(offsets[trial], signs[trial], out),
        )
        seeds, on_step = task.trials.seeds, self._context.on_step
        returns, lengths, _, infos = play(self._arena, population, seeds, self._max_length, on_step)
        centre = task.trials.signs == 0
        episodes = list(
            map(
                Episode,
                returns[centre].tolist(),
                lengths[centre].tolist(),
                infos[centre],
                strict=False,
            )
        )
        report = Report(returns, lengths, population.moments)
        return Packet(self._version, int(lengths.sum()), episodes, report)

    def close(self) -> None:
        self._arena.close()

    def _write_member(self, offset: int, sign: int, out: NDArray) -> None:
        self.search.write_member(offset, sign, out)
        if self._reference is not None:
            self._policy.load({"flat": out})
            normalize_virtually(self._policy, self._reference)
            out[:] = self._policy.flat.numpy()
            self._context.on_step()  # Seating a whole arena can take a while.
