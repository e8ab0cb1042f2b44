"""Choosing the network for an env's observations, and describing the policy that has it."""

from typing import Any

from actors.envs.seats import SeatSpaces
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.networks.custom import takes_parts
from actors.networks.torsos import NETWORKS, min_side
from actors.policies.base import PolicySpec
from actors.settings import NetworkSettings
from actors.spaces.descriptions import Description
from actors.spaces.observations import ObservationCodec
from cluster.config.schema import Experiment
from cluster.config.validation import did_you_mean
from learner.protocol import AlgorithmSettings

_AUTO_MAX_PIXELS = 128 * 128
_GAME_KEYS = "players", "is_zero_sum", "max_return", "has_one_view"


def resolve_network(
    given: Experiment, source: EnvSource, observations: Description
) -> NetworkSettings:
    network = given.network
    if source.game:  # A board is no picture, and its planes of 0 and 1 need no normalising.
        if network.image_channels == "last":
            raise InputError("network.image_channels: a game's planes must come first. Remove it.")
        chosen: dict[str, Any] = {"name": "mlp"} if network.name == "auto" else {}
        if "normalize_observations" not in network.model_fields_set:
            chosen["normalize_observations"] = not source.game.has_small_features
        network = network.model_copy(update=chosen)
    return _network(network, observations, given.algorithm)


def sees_images(network: NetworkSettings, observations: Description) -> bool:
    return bool(_images(network, observations, min_side(network.name, takes_parts(network.name))))


def policy_spec(
    algorithm: AlgorithmSettings, source: EnvSource, network: NetworkSettings, spaces: SeatSpaces
) -> PolicySpec:
    return PolicySpec(
        observations=spaces.observations,
        actions=spaces.actions,
        frame_stack=source.frame_stack,
        network=network.name,
        hidden=network.hidden or [],
        normalize_observations=network.normalize_observations,
        head=algorithm.head,
        masked=spaces.masked,
        lstm_size=network.lstm_size if network.lstm else 0,
        max_pixels=None if network.max_pixels == "auto" else network.max_pixels,
        network_kwargs=network.kwargs,
        image_channels="first" if source.game else network.image_channels,
        activation=network.activation,
        log_std_init=network.log_std_init,
        takes_parts=takes_parts(network.name),
        game={key: getattr(source.game, key) for key in _GAME_KEYS if source.game},
        **algorithm.policy_options(),
    )


def _images(network: NetworkSettings, observations: Description, side: int | None) -> list[Any]:
    return ObservationCodec(observations, side, channels=network.image_channels).images


def _network(
    given: NetworkSettings, observations: Description, algorithm: AlgorithmSettings
) -> NetworkSettings:
    name, max_pixels = given.name, given.max_pixels
    if algorithm.needs_lstm:
        if "lstm" in given.model_fields_set and not given.lstm:
            raise InputError(f"network.lstm: {algorithm.name} needs one. Remove it, or use apex.")
        given = given.model_copy(update={"lstm": True})
    if name == "auto":
        smallest = min_side("small_cnn") or 0
        images = _images(given, observations, smallest) if given.hidden is None else []
        side = min((min(image.shape[1:]) for image in images), default=0)
        name = "nature" if side >= 64 else "small_cnn" if side >= smallest else "mlp"
    elif name not in NETWORKS and ":" not in name:
        raise InputError(
            f"network.name is {name!r}, but should be auto, {', '.join(NETWORKS)} or module:Name."
            f"{did_you_mean(name, NETWORKS)}"
        )
    convolves = min_side(name) is not None
    if max_pixels == "auto":
        max_pixels = _AUTO_MAX_PIXELS if convolves and given.name == "auto" else None
    chosen = given.model_dump(exclude_unset=True, exclude_none=True)
    defaults = algorithm.network_defaults if name == "mlp" else {}
    has_layers = convolves or (name == "mlp" and (defaults | chosen).get("hidden"))
    for key, is_ignored in {
        "activation": given.activation != "auto" and not has_layers,
        "hidden": given.hidden is not None and name != "mlp",
        "max_pixels": max_pixels and not convolves,
        "image_channels": given.image_channels in ("first", "last")
        and not _images(given, observations, min_side(name, takes_parts(name))),
        "kwargs": given.kwargs and name in NETWORKS,
        "lstm_size": not given.lstm and given.lstm_size != NetworkSettings().lstm_size,
    }.items():
        if is_ignored:
            raise InputError(f"network.{key} would be ignored by this {name}. Remove it.")
    if given.precision == "bfloat16" and not algorithm.uses_gradients:
        raise InputError(f"network.precision would be ignored by {algorithm.name}. Remove it.")
    if given.lstm and not algorithm.serves_lstm:
        raise InputError(
            f"network.lstm: {algorithm.name} cannot train an LSTM. Use a3c, impala, ppo, pqn or "
            "r2d2, or let the policy see the past by env.frame_stack."
        )
    if convolves and not _images(given, observations, min_side(name)):
        raise InputError(
            f"network.name: {name} needs images of {min_side(name)} pixels a side or more, and "
            "this env's observations hold none. Use network.name=mlp."
        )
    return given.model_copy(update=defaults | chosen | {"name": name, "max_pixels": max_pixels})
