"""The actor that plays evaluation episodes, and the env that it plays them in."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from actors.agent import Ids, Mode
from actors.envs.lookup import Factory
from actors.envs.native import NativeEnvs
from actors.envs.plain import PlainEnvs
from actors.envs.source import EnvSource
from actors.envs.vec_env import is_batched, make_seated_envs, make_vec_env
from actors.envs.waves import EnvsInWaves
from actors.errors import InputError
from actors.evaluation.contests import MOST_GAMES
from actors.evaluation.scoring import MOST_ENVS, score_episodes
from actors.policies.registry import make_policy
from actors.policies.team import fits_seats
from actors.seeds import env_seeds
from actors.timing import actor_watch
from cluster.config.schema import Experiment
from cluster.ray_backend.env_probe import read_env
from learner.protocol import Abandoned, ActorContext, Packet, Params, Setup

_FEWEST_VECTOR_ENVS, _MOST_VECTOR_ENVS = 10, 50


class Assignment(NamedTuple):
    mode: Mode
    episodes: int
    most_steps: float = math.inf  # At this it gives up, and the packet has no episodes.


class Evaluator:
    """A packet's `steps` are its cost, in steps of training that would take as long or longer."""

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        self._policy, self._context = make_policy(setup.spec), context
        self._source, self._envs = setup.source, (envs := self._make_envs(setup))
        # A step of a vector env takes about as long however few of its envs are in use.
        is_plain = isinstance(envs, PlainEnvs) or setup.source.seats
        self._least_cost = 0 if is_plain else setup.copies // 4
        self.close = envs.close

    def set_params(self, params: Params) -> None:
        self._policy.load_state_dict({k: torch.tensor(v) for k, v in params.arrays.items()})

    def collect(self, task: Assignment) -> Packet:
        envs, rng, steps, cost, episodes = self._envs, self._context.rng, 0, 0, []
        training_steps = actor_watch.steps

        def count(ids: Ids, *_: NDArray | tuple[NDArray, ...]) -> None:
            nonlocal steps, cost
            steps, cost = steps + len(ids), cost + max(len(ids), self._least_cost)
            actor_watch.steps = training_steps  # A serial run's actors share the count.
            self._context.on_step()
            if steps > task.most_steps:
                raise Abandoned

        policy, source, seeds = self._policy, self._source, env_seeds(rng, task.episodes)
        with suppress(Abandoned):
            played = score_episodes(policy, source, envs, seeds, task.mode, rng, count)
            episodes = played.episodes()
        return Packet(0, cost, episodes, None)

    def _make_envs(self, setup: Setup[Any]) -> Any:
        source, codecs = setup.source, self._policy.codecs
        if source.seats:
            count = MOST_GAMES if is_batched(source) else min(setup.copies, MOST_ENVS)
            return make_seated_envs(source, count, self._context.on_step)
        may_be_vector = source.settings.backend == "gymnasium" and not source.settings.atari
        width = min(max(setup.copies, _FEWEST_VECTOR_ENVS), _MOST_VECTOR_ENVS)
        if may_be_vector and (vector := source.vector(width, 1, subsets=False)):
            kind = NativeEnvs if hasattr(vector, "step_copies") else EnvsInWaves
            return kind(source, codecs, vector)
        return make_vec_env(
            source, codecs, min(setup.copies, MOST_ENVS),
            subsets=True, on_step=self._context.on_step, may_be_fewer=True,
        )  # fmt: skip


def evaluation_source(
    experiment: Experiment, setup: Setup[Any], factory: Factory | None
) -> EnvSource | None:
    """The env that `eval.env` describes, checked against the policy. None if it is training's."""
    if not (experiment.actors.count or experiment.eval.episodes or experiment.stop.score is None):
        raise InputError(
            f"stop.return: {experiment.algorithm.name} has no actors, so only evaluation can score "
            "it. Remove stop.return or eval.episodes."
        )
    if (
        setup.source.opponents
        and not experiment.eval.episodes
        and experiment.stop.score is not None
    ):
        raise InputError(
            "stop.return: the returns of self-play say nothing of its strength, so only evaluation "
            "can score it. Remove stop.return or eval.episodes."
        )
    if experiment.eval.mode == "sampled" and not make_policy(setup.spec).is_stochastic:
        raise InputError(
            f"eval.mode: {experiment.algorithm.name} has no distribution to sample actions from. "
            "Use greedy."
        )
    if (settings := experiment.eval.env.over(experiment.env)) == experiment.env:
        return None
    try:
        facts = read_env(experiment, settings, factory, None)
    except InputError as error:
        raise InputError(f"eval.env: {error}") from error
    spaces = replace(setup.spec, observations=facts.observations, actions=facts.actions)
    if not (setup.spec.fits(spaces) and fits_seats(setup.spec, facts.source.seats)):
        raise InputError(
            "eval.env gives other observation or action spaces than env, so the policy could not "
            "play it. List the wrappers that shape the spaces in eval.env.wrappers too."
        )
    return replace(facts.source, opponents=setup.source.opponents)
