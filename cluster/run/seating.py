"""Resolving what is particular to games and to envs with several agents."""

from dataclasses import replace

from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.evaluation.opponents import parse_opponent, usual_opponents
from actors.settings import NetworkSettings
from cluster.config.schema import Experiment
from learner.algorithms import ALGORITHMS


def with_opponents(given: Experiment, source: EnvSource) -> EnvSource:
    """A run that plays itself is scored against fixed opponents."""
    chosen, name = given.eval.opponents, given.algorithm.name
    if source.game and not given.algorithm.serves_games:
        able = [each for each, algorithm in ALGORITHMS.items() if algorithm.settings.serves_games]
        raise InputError(
            f"algorithm.name: {name} cannot play a game, which {given.env.id} is. Use one of "
            f"{', '.join(able)}."
        )
    if not source.game:
        if chosen != "auto":
            raise InputError(
                "eval.opponents would be ignored, since this is no self-play. Remove it."
            )
        return source
    opponents = usual_opponents(source) if chosen == "auto" else tuple(chosen)
    try:
        for each in opponents:
            parse_opponent(each, source)
    except InputError as error:
        raise InputError(f"eval.opponents: {error}") from error
    return replace(source, opponents=opponents)


def network_for(given: NetworkSettings, source: EnvSource) -> NetworkSettings:
    """A board is no picture, and its planes of 0 and 1 need no normalising."""
    if not source.game:
        return given
    if given.image_channels == "last":
        raise InputError("network.image_channels: a game's planes must come first. Remove it.")
    chosen: dict[str, object] = {"name": "mlp"} if given.name == "auto" else {}
    if "normalize_observations" not in given.model_fields_set:
        chosen["normalize_observations"] = not source.game.has_small_features
    return given.model_copy(update=chosen)
