"""Learning an env's spaces: here if possible, and otherwise on a worker of the cluster."""

import logging
import math
from contextlib import ExitStack
from dataclasses import replace

from actors.envs.lookup import Factory, locate
from actors.envs.probe import EnvFacts, probe_env
from actors.envs.source import find_env
from actors.errors import InputError, RunError
from actors.settings import EnvSettings
from cluster.config.schema import Experiment
from cluster.pool.protocol import Failure
from cluster.ray_backend.start import joined_ray

log = logging.getLogger("troupe")


def read_env(
    given: Experiment, settings: EnvSettings, factory: Factory | None, keep: ExitStack | None
) -> EnvFacts:
    if not given.cluster.is_joined:
        return probe_env(find_env(settings, factory), keep)
    # An env that asks for special resources may not even fail cleanly without them.
    if not (given.actors.gpus or given.actors.resources):
        try:
            return probe_env(find_env(settings, factory))
        except (InputError, RunError) as error:
            cause = str(error).splitlines()[-1]
            log.warning("The env cannot be built here, so a worker is asked. (%s)", cause)
    with joined_ray(given.cluster.address):
        facts = _probe_on_worker(given, settings, factory)
    if factory:
        return replace(facts, source=replace(facts.source, registration=locate(settings, factory)))
    return facts


def _probe_on_worker(given: Experiment, env: EnvSettings, factory: Factory | None) -> EnvFacts:
    import ray

    from cluster.ray_backend.placement import await_place
    from cluster.ray_backend.pool import START_TIMEOUT_S, answer_to, gpu_variables, worker_class
    from cluster.ray_backend.worker import UserObjects

    worker = worker_class(given).remote("", math.inf, "", gpu_variables(given))
    try:
        await_place(worker, given.actors.bundle, "The actor that is to read the env's spaces")
        call = worker.probe.remote(UserObjects.of((env, factory), env, is_private=False))
        is_done = ray.wait([call], timeout=START_TIMEOUT_S)[0]
        answer = answer_to(call) if is_done else Failure(f"It took over {START_TIMEOUT_S:g} s.")
    finally:
        ray.kill(worker)
    if isinstance(answer, Failure):
        kind = InputError if answer.is_input_error else RunError
        raise kind(f"A worker could not build the env. {answer.cause}")
    return answer
