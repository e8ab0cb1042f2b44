"""Learning an env's spaces: here if possible, and otherwise on a worker of the cluster."""

import logging

from actors.env_lookup import Factory
from actors.env_probe import EnvFacts, probe_env
from actors.envs import find_env
from actors.errors import InputError, RunError
from actors.settings import EnvSettings
from cluster.ray_start import joined_ray
from cluster.schema import Experiment

log = logging.getLogger("troupe")


def read_env(given: Experiment, settings: EnvSettings, factory: Factory | None) -> EnvFacts:
    if given.cluster.address in ("local", "serial"):
        return probe_env(find_env(settings, factory))
    # An env that asks for special resources may not even fail cleanly without them.
    if not (given.actors.gpus or given.actors.resources):
        try:
            return probe_env(find_env(settings, factory))
        except (InputError, RunError) as error:
            cause = str(error).splitlines()[-1]
            log.warning("The env cannot be built here, so a worker is asked. (%s)", cause)
    with joined_ray(given.cluster.address):
        from cluster.ray_pool import probe_on_worker

        return probe_on_worker(settings, factory, given.actors)
