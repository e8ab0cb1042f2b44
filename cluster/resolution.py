"""Filling in every `auto` from the env and the machine, before anything starts."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch

from actors.envs import find_env
from actors.errors import InputError
from actors.networks import make_torso
from actors.policy import PolicySpec
from actors.process import cpu_count
from actors.settings import EnvSettings, NetworkSettings
from actors.spaces import ObservationCodec, describe_actions, describe_observations
from cluster.schema import ActorSettings, Experiment, LearnerSettings, ReplaySettings
from cluster.validation import Tree, validate
from learner.protocol import AlgorithmSettings, Plan, ReplayNeeds, Setup
from replay_server.client import MAX_SHARDS
from replay_server.shard import choose_store

_MIN_COPIES_PER_ACTOR = 4
_MACHINE_KEYS = [
    ("actors", "count"),
    ("actors", "envs"),
    ("learner", "device"),
    ("learner", "threads"),
    ("replay", "store"),
]


@dataclass(frozen=True)
class Resolved:
    experiment: Experiment  # With no `auto` left that the env or the machine decides
    setup: Setup[Any]
    machine_keys: list[str]  # Those chosen for this machine, to be chosen again on another
    scored_copies: int  # Env copies whose episodes make the score


def resolve(tree: Tree) -> Resolved:
    given = validate(tree)
    if not any(limit is not None for _, limit in given.stop):
        raise InputError("The run would never end. Set stop.steps, stop.seconds or stop.return.")
    if not re.fullmatch(r"local|serial|auto|[^/\s]+:\d+", given.cluster.address):
        raise InputError(
            f"cluster.address is {given.cluster.address!r}, but should be local, serial, auto or "
            "host:port."
        )
    kind = type(given.algorithm)
    device = _device(given.learner.device, given.algorithm)

    source = find_env(given.env if kind.uses_gradients else _raw_games(given))
    observation_space, action_space = source.spaces()
    observations, actions = describe_observations(observation_space), describe_actions(action_space)
    codec, is_box = ObservationCodec(observations), actions["kind"] == "box"
    if is_box and kind.head == "q":
        raise InputError(
            f"algorithm.name: {given.algorithm.name} needs Discrete actions, and {given.env.id} "
            f"acts in {action_space}. Use another, such as ppo."
        )
    defaults = (
        (kind.box_defaults if is_box else {})
        | (kind.image_defaults if codec.is_image else {})
        | (kind.atari_defaults if source.settings.atari else {})
    )
    algorithm = validate(tree, defaults).algorithm
    network = _network(given.network, codec, kind.default_hidden)
    spec = PolicySpec(
        observations=observations,
        actions=actions,
        frame_stack=source.frame_stack,
        network=network.name,
        hidden=network.hidden or [],
        normalize_observations=network.normalize_observations,
        head=kind.head,
        **algorithm.policy_options(),
    )
    heavy = codec.is_image or max(spec.hidden, default=0) >= 256
    plan = algorithm.plan(spec)
    actors, learner = _machine(given, plan, device, heavy)
    resolved = {"algorithm": algorithm, "network": network, "actors": actors, "learner": learner}
    given, replay = _replay(given, algorithm.replay_needs(source.settings.atari is not None))
    experiment = given.model_copy(update=resolved | {"env": source.settings, "replay": replay})
    machine_keys = [
        ".".join(key)
        for key in _MACHINE_KEYS
        if getattr(getattr(given, key[0]), key[1], "") == "auto"
    ]
    setup = Setup(algorithm, source, spec, given.seed, int(actors.envs))
    scored_copies = algorithm.scored_copies(int(actors.count) * setup.copies)
    return Resolved(experiment, setup, machine_keys, scored_copies)


def _replay(
    given: Experiment, needs: ReplayNeeds | None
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
    urls, min_size = len(replay.urls), replay.min_size
    shards = max(1, urls) if replay.shards == "auto" else replay.shards
    if min_size == "auto":
        min_size = min(needs.default_min_size, replay.capacity)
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


def _raw_games(given: Experiment) -> EnvSettings:
    """The env's settings for an algorithm that compares whole, raw scores."""
    env = given.env
    life_loss = env.atari and env.atari.life_loss
    if env.clip_rewards is True or life_loss:
        raise InputError(
            f"env.{'atari.life_loss' if life_loss else 'clip_rewards'} would be ignored, since "
            f"{given.algorithm.name} compares the raw scores of whole episodes. Remove it."
        )
    return env.model_copy(update={"clip_rewards": False})


def _device(name: str, algorithm: AlgorithmSettings) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"learner.device is {name!r}, but should be auto, cpu, cuda or cuda:N.")
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda" if gpus and algorithm.uses_gradients else "cpu"
    if name != "cpu" and (torch.device(name).index or 0) >= gpus:
        raise InputError(
            f"learner.device: {name} needs that CUDA GPU, and torch {torch.__version__} finds "
            f"{gpus or 'none'} here. Set learner.device=cpu, or run on a machine that has it."
        )
    if name != "cpu" and not algorithm.uses_gradients:
        raise InputError(f"learner.device would be ignored: {algorithm.name} has no use for a GPU.")
    return name


def _network(
    given: NetworkSettings, codec: ObservationCodec, default_hidden: list[int]
) -> NetworkSettings:
    name: str = given.name
    if name == "auto":
        side = min(codec.shape[1:]) if codec.is_image and given.hidden is None else 0
        name = "nature" if side >= 64 else "small_cnn" if side >= 18 else "mlp"
    if name == "mlp":
        hidden = default_hidden if given.hidden is None else given.hidden
        return given.model_copy(update={"name": name, "hidden": hidden})
    if not codec.is_image:
        raise InputError(
            f"network.name: {name} needs uint8 images, and this env's observations are not. "
            "Use network.name=mlp."
        )
    if given.hidden is not None:
        raise InputError(f"network.hidden would be ignored by {name}; only mlp has it. Remove it.")
    make_torso(name, codec.shape, [], layer_norm=False)  # Refuses images that are too small.
    return given.model_copy(update={"name": name})


def _machine(
    given: Experiment, plan: Plan, device: str, heavy: bool
) -> tuple[ActorSettings, LearnerSettings]:
    """Share out the cores. `heavy` says whether the network gains from more than one thread."""
    cores, serial = cpu_count(), given.cluster.address == "serial"
    threads, count, envs = given.learner.threads, given.actors.count, given.actors.envs
    if threads == "auto":
        busy = {"light": 1, "takes_turns": cores, "overlaps": max(1, cores // 2)}[plan.learner]
        threads = 1 if not heavy else cores if serial else busy if device == "cpu" else 1
    if count == "auto":
        # On two cores, a second actor fills the time that the learner leaves.
        spare = cores if plan.learner == "takes_turns" else max(min(cores, 2), cores - threads)
        count = 1 if serial else spare
        if plan.shared_out and plan.learner == "takes_turns":
            each = _MIN_COPIES_PER_ACTOR if envs == "auto" else envs
            count = min(count, math.ceil(plan.copies / each))
    if envs == "auto":
        envs = plan.copies
        if plan.shared_out:
            envs = max(math.ceil(envs / count), min(envs, _MIN_COPIES_PER_ACTOR))
        envs = min(envs, plan.most_per_actor)
    actors = given.actors.model_copy(update={"count": count, "envs": envs})
    return actors, LearnerSettings(device=device, threads=threads)
