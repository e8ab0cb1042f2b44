"""Building one copy of an env, to learn what a run must know before it starts."""

import traceback
from contextlib import closing
from dataclasses import dataclass, replace

from actors.actions import ActionCodec
from actors.env_checks import EnvChecks
from actors.envs import EnvSource
from actors.errors import InputError, RunError
from actors.observations import MASK_KEY
from actors.spaces import Description, describe_actions, describe_observations


@dataclass(frozen=True)
class EnvFacts:
    source: EnvSource  # With no `auto` left in its settings
    observations: Description
    actions: Description


def probe_env(source: EnvSource) -> EnvFacts:
    """The copy is reset, since only that shows an action mask, but never stepped."""
    try:
        return _probe(source)
    except InputError:
        raise
    except Exception as error:
        raise RunError(
            f"{source.settings.id} failed to start:\n{traceback.format_exc().strip()}"
        ) from error


def _probe(source: EnvSource) -> EnvFacts:
    settings = source.settings
    with closing(source.single()) as env:
        observations = describe_observations(env.observation_space)
        actions, checks = (
            describe_actions(env.action_space),
            EnvChecks(settings.id, env.observation_space),
        )
        time_limit, has_mask = source.time_limit(env), settings.action_mask is True
        if has_mask and actions["kind"] == "box":
            raise InputError(f"env.action_mask would be ignored: {settings.id} has Box actions.")
        if settings.backend == "gymnasium" and (source.is_wrapped or not settings.atari):
            observation, info = checks.reset(env, seed=0)
            checks.observation(observation)
            if settings.action_mask == "auto" and actions["kind"] != "box":
                has_mask = checks.holds_mask or MASK_KEY in info
            if has_mask:
                checks.masks(ActionCodec(actions), [observation], [info], ended=False)
    settings = settings.model_copy(update={"action_mask": has_mask})
    source = replace(source, settings=settings, max_length=time_limit or source.max_length)
    return EnvFacts(source, observations, actions)
