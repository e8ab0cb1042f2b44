"""Filling in every `auto` from the env and the machine, before anything starts."""

import json
import math
from contextlib import ExitStack
from typing import Any

from actors.datasets.episodes import Dataset
from actors.datasets.files import HOW_TO_MAKE_ONE
from actors.envs.lookup import Factory
from actors.errors import InputError, RunError
from actors.files import lasting_path
from actors.networks.custom import takes_parts
from actors.networks.flat_module import FlatModule
from actors.networks.torsos import NETWORKS, min_side
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Policy, PolicySpec
from actors.policies.registry import make_policy
from actors.process import require_memory, torch_threads
from actors.settings import LOG_STD_INIT, EnvSettings, NetworkSettings
from actors.spaces.descriptions import Description
from actors.spaces.observations import ObservationCodec
from cluster.config.schema import Experiment, ReplaySettings, Resolved
from cluster.config.validation import Tree, did_you_mean, validate
from cluster.controls import MAX_ACTORS
from cluster.credentials import at, with_references
from cluster.ray_backend.env_probe import read_env
from cluster.run.devices import check_actor_device, choose_device, gains_from_a_gpu
from cluster.run.evaluation.evaluator import evaluation_source
from cluster.run.resources import share_cores
from cluster.run.seating import network_for, with_opponents
from learner.protocol import AlgorithmSettings, Plan, ReplayNeeds, Setup
from replay_server.client import MAX_SHARDS
from replay_server.hosting.storage import choose_store

_AUTO_MAX_PIXELS = 128 * 128
_BYTES_PER_STEP = 24  # Beside its observation
_GAME_KEYS = "players", "is_zero_sum", "max_return"
_MACHINE_KEYS = "actors.count", "actors.envs", "learner.device", "learner.threads", "replay.store"


def resolve(
    tree: Tree,
    factory: Factory | None = None,
    *,
    stored: Tree | None = None,
    keep: ExitStack | None = None,
) -> Resolved:
    """`stored` is the config of a run that this one repeats or resumes. `keep` is `probe_env`'s."""
    given = validate(tree)
    given.stop.require_limit()
    kind = type(given.algorithm)
    check_actor_device(given)

    facts = read_env(given, _env_settings(given), factory, keep)
    source, is_box = with_opponents(given, facts.source), facts.actions["kind"] == "box"
    if is_box and (kind.head == "q" or not kind.serves_box_actions):
        raise InputError(
            f"algorithm.name: {given.algorithm.name} needs Discrete actions, and {given.env.id} "
            "acts in a Box. Use another, such as sac or ppo."
        )
    if not (is_box or kind.serves_discrete_actions):
        raise InputError(
            f"algorithm.name: {given.algorithm.name} needs Box actions, and {given.env.id} has "
            "discrete ones. Use another, such as rainbow, dqn or ppo."
        )
    network = _network(network_for(given.network, source), facts.observations, given.algorithm)
    in_parts = takes_parts(network.name)
    has_images = bool(_images(network, facts.observations, min_side(network.name, in_parts)))
    defaults = (
        (kind.box_defaults if is_box else {})
        | (kind.image_defaults if has_images else {})
        | (kind.game_defaults if source.game else {})
        | (kind.atari_defaults if source.settings.atari else {})
    )
    env = source.settings
    if env.atari and env.clip_rewards and not env.wrappers and "scale_rewards" in kind.model_fields:
        defaults["scale_rewards"] = False  # Every reward is 1 or -1 already.
    algorithm = validate(tree, defaults).algorithm
    _refuse_unused_keys(algorithm, defaults, (stored or {}).get("algorithm") or {})
    algorithm.check_env(facts)
    spec = PolicySpec(
        observations=facts.observations,
        actions=facts.actions,
        frame_stack=source.frame_stack,
        network=network.name,
        hidden=network.hidden or [],
        normalize_observations=network.normalize_observations,
        head=kind.head,
        masked=source.settings.action_mask is True,
        lstm_size=network.lstm_size if network.lstm else 0,
        max_pixels=None if network.max_pixels == "auto" else network.max_pixels,
        network_kwargs=network.kwargs,
        image_channels="first" if source.game else network.image_channels,
        activation=network.activation,
        log_std_init=network.log_std_init,
        takes_parts=in_parts,
        game={key: getattr(source.game, key) for key in _GAME_KEYS if source.game},
        **algorithm.policy_options(),
    )
    # Threads that torch started now would never take over the flushing of denormals.
    with torch_threads(1):
        policy = make_policy(spec)  # Refuses what the network cannot serve.
        plan = algorithm.plan(spec)
    if spec.log_std_init != LOG_STD_INIT and not (is_box and isinstance(policy, ActorCriticPolicy)):
        raise InputError(
            "network.log_std_init would be ignored, since only an actor-critic with Box actions "
            "has a standard deviation. Remove it."
        )
    heavy = has_images or max(spec.hidden, default=0) >= 256
    if given.learner.count > 1:
        algorithm.require_split(given.learner.count)
    device = choose_device(given, gains_from_a_gpu(algorithm, plan, policy))
    actors, learner = share_cores(given, plan, device, heavy)
    resolved = {"algorithm": algorithm, "network": network, "actors": actors, "learner": learner}
    needs = algorithm.replay_needs(source.settings.atari is not None)
    given, replay = _replay(given, needs, policy.actions.size)
    resolved["eval"] = given.eval.model_copy(update={"opponents": [*source.opponents] or "auto"})
    experiment = given.model_copy(update=resolved | {"env": source.settings, "replay": replay})
    given_values = given.model_dump(include={"actors", "learner", "replay"})
    machine_keys = [key for key in _MACHINE_KEYS if at(given_values, key.split(".")) == "auto"]
    computing: dict[str, Any] = {"precision": network.precision, "cuda_graphs": learner.cuda_graphs}
    if given.cluster.address == "serial" and learner.count > 1:
        computing["cuda_graphs"] = False  # A process can record only one at a time.
    computing["dataset"] = _dataset(given, policy)
    setup = Setup(algorithm, source, spec, given.seed, int(actors.envs), **computing)
    follows = given.cluster.is_joined and given.actors.count == "auto" and plan.copies
    most_actors = (plan.useful_actors(setup.copies) or MAX_ACTORS) if follows else 0
    _require_room(experiment, plan, policy)
    config = with_references(experiment.model_dump(), tree)
    if given.data and config["data"]["path"] == given.data.path:
        config["data"]["path"] = lasting_path(given.data.path)
    for key, value in config["algorithm"].items():
        if value in algorithm.input_folders():
            config["algorithm"][key] = lasting_path(value)
    first_update = _first_update_steps(experiment, plan)
    return Resolved(
        experiment, setup, machine_keys, most_actors, config, first_update, facts.learning_wrapper,
        evaluation_source(experiment, setup, factory), plan, len(policy.flat),
    )  # fmt: skip


def _dataset(given: Experiment, policy: Policy) -> Dataset | None:
    algorithm, spec = given.algorithm, policy.spec
    if given.data and algorithm.takes_dataset == "never":
        raise InputError(
            f"data.path would be ignored by {algorithm.name}. Remove it, or use bc, dagger, gail "
            "or airl."
        )
    if not given.data:
        if algorithm.takes_dataset not in ("never", "may"):
            raise InputError(
                f"{algorithm.name} learns from demonstrations. Set data.path to a Minari dataset. "
                f"{HOW_TO_MAKE_ONE}"
            )
        return None
    spaces = spec.observations, spec.actions
    dataset = Dataset.check(given.data.path, *spaces, policy.codecs, policy.measure)
    if dataset.is_lossy and algorithm.takes_dataset == "lossless":
        raise InputError(
            f"data.path: the images of {dataset.name} are JPEGs, by which alone {algorithm.name} "
            "would tell them from the env's. Write it with jpeg_encoding=False, or use bc."
        )
    return dataset


def _refuse_unused_keys(algorithm: AlgorithmSettings, defaults: Tree, stored: Tree) -> None:
    """A run's own config lists every key, also those that have had no effect in it."""
    fields = type(algorithm).model_fields
    problems = [
        f"algorithm.{key} would be ignored without {needed}. Set that, or leave {key} at its "
        f"default of {json.dumps(default)}."
        for key, needed in algorithm.unused_keys().items()
        for default in [defaults.get(key, fields[key].default)]
        if getattr(algorithm, key) not in (default, stored.get(key, default))
    ]
    if problems:
        raise InputError("\n".join(problems))


def _first_update_steps(experiment: Experiment, plan: Plan) -> int | None:
    if not plan.unroll:
        return None
    packet, count = plan.unroll * int(experiment.actors.envs), int(experiment.actors.count)
    needed = plan.unroll * plan.copies if plan.shared_out else 0
    needed = int(experiment.replay.min_size) if experiment.replay else needed
    return packet * max(count, math.ceil(needed / packet))


def _require_room(experiment: Experiment, plan: Plan, policy: Policy) -> None:
    weights = sum(len(part.flat) for part in policy.modules() if isinstance(part, FlatModule))
    each = policy.observations.nbytes + _BYTES_PER_STEP
    require_memory(  # With their gradient, the optimiser's two moments, and a checkpoint's copy
        24 * weights, f"Training {weights:,} weights", "Lower network.hidden or network.max_pixels."
    )
    if not plan.unroll:
        return
    steps = plan.unroll * int(experiment.actors.envs)
    remedy = "Lower algorithm.unroll or actors.envs."
    require_memory(2 * steps * each, f"A packet of {steps:,} steps", remedy)
    if size := getattr(experiment.algorithm, "batch_size", 0):
        needs = experiment.algorithm.replay_needs(False)
        each *= needs.steps_per_item if needs else 1
        require_memory(8 * size * each, f"Batches of {size:,}", "Lower algorithm.batch_size.")
    elif plan.shared_out:
        steps = plan.unroll * plan.copies
        try:
            require_memory(2 * steps * each, f"a batch of {steps:,} steps", "")
        except InputError as error:
            raise RunError(
                f"The run would end without any update: {error}Lower algorithm.batch_steps."
            ) from None


def _images(network: NetworkSettings, observations: Description, side: int | None) -> list[Any]:
    return ObservationCodec(observations, side, channels=network.image_channels).images


def _replay(
    given: Experiment, needs: ReplayNeeds | None, action_size: int
) -> tuple[Experiment, ReplaySettings | None]:
    """The experiment with a replay section if it needs one, and that section resolved."""
    if needs is None:
        if given.replay and given.replay.model_fields_set:
            keys = ", ".join(f"replay.{key}" for key in sorted(given.replay.model_fields_set))
            raise InputError(
                f"replay would be ignored, since {given.algorithm.name} uses no replay. "
                f"Remove {keys}."
            )
        return given, None
    replay = given.replay or ReplaySettings()
    if needs.default_capacity and "capacity" not in replay.model_fields_set:
        replay = replay.model_copy(update={"capacity": needs.default_capacity})
    urls, min_size = len(replay.urls), replay.min_size
    shards = max(1, urls) if replay.shards == "auto" else replay.shards
    if min_size == "auto":
        min_size = max(needs.default_min_size, needs.min_size_per_axis * min(10, action_size))
        min_size = min(min_size, replay.capacity)
    elif min_size > replay.capacity:
        raise InputError(
            f"replay.min_size ({min_size:,}) exceeds replay.capacity ({replay.capacity:,}). "
            "Lower min_size, or raise capacity."
        )
    if urls and replay.store == "memory":
        raise InputError("replay.redis_url would be ignored, since replay.store is memory.")
    if shards < urls or shards > MAX_SHARDS:
        raise InputError(
            f"replay.redis_url has {urls} servers for {shards} shards. Each needs a shard, and "
            f"there can be {MAX_SHARDS} at most."
        )
    chosen = {"min_size": min_size, "shards": shards, "store": choose_store(replay.store, urls > 0)}
    return given.model_copy(update={"replay": replay}), replay.model_copy(update=chosen)


def _env_settings(given: Experiment) -> EnvSettings:
    env, kind = given.env, type(given.algorithm)
    if kind.plays_whole_games and env.atari and env.atari.life_loss:
        raise InputError(
            f"env.atari.life_loss would be ignored, since {given.algorithm.name} plays whole "
            "games. Remove it."
        )
    if not kind.uses_gradients and env.clip_rewards is True:
        raise InputError(
            f"env.clip_rewards would be ignored, since {given.algorithm.name} compares raw "
            "scores. Remove it."
        )
    return env if kind.uses_gradients else env.model_copy(update={"clip_rewards": False})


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
