"""Filling in every `auto` from the env and the machine, before anything starts."""

import json
import math
from contextlib import ExitStack
from typing import Any

from actors.datasets.episodes import Dataset
from actors.datasets.files import HOW_TO_MAKE_ONE
from actors.envs.lookup import Factory
from actors.envs.seats import SeatSpaces
from actors.errors import InputError, RunError
from actors.files import lasting_path
from actors.networks.flat_module import FlatModule
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Policy
from actors.policies.registry import make_policy
from actors.policies.team import TeamPolicy
from actors.process import require_memory, torch_threads
from actors.settings import LOG_STD_INIT, EnvSettings
from actors.spaces.descriptions import Description
from cluster.config.schema import AgentSettings, Experiment, ReplaySettings, Resolved
from cluster.config.validation import Tree, validate
from cluster.controls import MAX_ACTORS
from cluster.credentials import at, with_references
from cluster.ray_backend.env_probe import read_env
from cluster.run.devices import check_actor_device, choose_device, gains_from_a_gpu
from cluster.run.evaluation.evaluator import evaluation_source
from cluster.run.networks import policy_spec, resolve_network, sees_images
from cluster.run.resources import share_cores
from cluster.run.seating import (
    is_team,
    joined,
    league_of,
    refuse_what_teams_lack,
    seats_by_policy,
    with_opponents,
    with_past_share,
)
from learner.algorithms import find_algorithm
from learner.protocol import AlgorithmSettings, Plan, ReplayNeeds, Setup
from learner.teams.learner import for_teams
from replay_server.client import MAX_SHARDS
from replay_server.hosting.storage import choose_store

_BYTES_PER_STEP = 24  # Beside its observation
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
    seats = facts.source.seats if is_team(given, facts.source) else None
    league = league_of(given, seats, bool(facts.source.game)) if seats else None
    source = with_opponents(given, facts.source, bool(league))
    agents = given.agents or (AgentSettings() if seats else None)
    spaces = [SeatSpaces(facts.observations, facts.actions, source.settings.action_mask is True)]
    if seats and agents:
        groups = seats_by_policy(agents, seats)
        spaces = [seats.spaces[own[0]] for own in groups.values()]
    has_box = True in [_is_box(given, each.actions) for each in spaces]
    networks = [resolve_network(given, source, each.observations) for each in spaces]
    has_images = any(
        map(sees_images, networks, [each.observations for each in spaces], strict=True)
    )
    keeps_secrets = bool(league and seats and seats.has_secrets)
    defaults = (
        (kind.ray_defaults if given.cluster.address != "serial" and not seats else {})
        | (kind.box_defaults if has_box else {})
        | (kind.image_defaults if has_images else {})
        | (kind.atari_defaults if source.settings.atari else {})
        | (kind.team_defaults if seats else {})
        | (kind.brief_team_defaults if seats and seats.is_brief and not league else {})
        | (kind.defaults_for(source.game) if source.game else {})
        | (kind.secret_game_defaults if keeps_secrets and not has_box else {})
    )
    env = source.settings
    if env.atari and env.clip_rewards and not env.wrappers and "scale_rewards" in kind.model_fields:
        defaults["scale_rewards"] = False  # Every reward is 1 or -1 already.
    algorithm = validate(tree, defaults).algorithm
    _refuse_unused_keys(algorithm, defaults, (stored or {}).get("algorithm") or {})
    algorithm.check_env(facts)
    specs = [policy_spec(algorithm, source, *each) for each in zip(networks, spaces, strict=True)]
    spec, network = specs[0], networks[0]
    if seats and agents:
        refuse_what_teams_lack(given, algorithm)
        agents, spec = joined(agents, seats, groups, specs, bool(league))
        network = network if all(each == network for each in networks) else given.network
    # Threads that torch started now would never take over the flushing of denormals.
    with torch_threads(1):
        policy = make_policy(spec)  # Refuses what the network cannot serve.
        plan = algorithm.plan(specs[0])
    has_std = has_box and any(isinstance(each, ActorCriticPolicy) for each in policy.modules())
    if spec.log_std_init != LOG_STD_INIT and not has_std:
        raise InputError(
            "network.log_std_init would be ignored, since only an actor-critic with Box actions "
            "has a standard deviation. Remove it."
        )
    heavy = has_images or max(spec.hidden, default=0) >= 256
    if given.learner.count > 1:
        algorithm.require_split(given.learner.count)
    device = choose_device(given, gains_from_a_gpu(algorithm, plan, policy))
    actors, learner = share_cores(given, plan, device, heavy)
    resolved: Tree = {
        "algorithm": algorithm,
        "network": network,
        "actors": actors,
        "learner": learner,
    }
    needs = algorithm.replay_needs(source.settings.atari is not None)
    given, replay = _replay(given, needs, policy.actions.size)
    scoring: Tree = {"opponents": [*source.opponents] or "auto"}
    if keeps_secrets and policy.is_stochastic and given.eval.mode == "auto":
        scoring["mode"] = "sampled"  # Whoever always does the same can be exploited.
    resolved |= {"eval": given.eval.model_copy(update=scoring), "agents": agents, "league": league}
    if league and league.exploiters >= int(actors.envs):
        raise InputError("league.exploiters: each needs an env of its own. Raise actors.envs.")
    experiment = given.model_copy(update=resolved | {"env": source.settings, "replay": replay})
    given_values = given.model_dump(include={"actors", "learner", "replay"})
    machine_keys = [key for key in _MACHINE_KEYS if at(given_values, key.split(".")) == "auto"]
    computing: dict[str, Any] = {"precision": network.precision, "cuda_graphs": learner.cuda_graphs}
    if given.cluster.address == "serial" and learner.count > 1:
        computing["cuda_graphs"] = False  # A process can record only one at a time.
    computing["dataset"] = _dataset(given, policy)
    setup = Setup(
        algorithm,
        source,
        spec,
        given.seed,
        int(actors.envs),
        league=with_past_share(league),
        **computing,
    )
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
        (for_teams if seats else lambda each: each)(find_algorithm(algorithm.name)),
    )  # fmt: skip


def _is_box(given: Experiment, actions: Description) -> bool:
    """It refuses actions that the algorithm cannot take."""
    kind, name, is_box = type(given.algorithm), given.algorithm.name, actions["kind"] == "box"
    if is_box and (kind.head == "q" or not kind.serves_box_actions):
        raise InputError(
            f"algorithm.name: {name} needs Discrete actions, and {given.env.id} acts in a Box. "
            "Use another, such as sac or ppo."
        )
    if not (is_box or kind.serves_discrete_actions):
        raise InputError(
            f"algorithm.name: {name} needs Box actions, and {given.env.id} has discrete ones. "
            "Use another, such as rainbow, dqn or ppo."
        )
    return is_box


def _dataset(given: Experiment, policy: Policy) -> Dataset | None:
    algorithm, spec = given.algorithm, policy.spec
    if given.data and algorithm.takes_dataset == "never":
        raise InputError(
            f"data.path would be ignored by {algorithm.name}. Remove it, or use bc, dagger, gail "
            "or airl."
        )
    if not given.data:
        if keys := algorithm.keys_for_a_dataset():
            raise InputError(f"algorithm.{keys[0]} would be ignored without data.path. Set that.")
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
    parts = [each for each in policy.modules() if not isinstance(each, TeamPolicy)]
    weights = sum(len(part.flat) for part in parts if isinstance(part, FlatModule))
    agents = len(policy.of_seat) if isinstance(policy, TeamPolicy) else 1
    each = (policy.observations.nbytes + _BYTES_PER_STEP) * agents
    if league := experiment.league:  # In the learner, a checkpoint's copy and the object store
        require_memory(
            12 * weights * league.size, f"{league.size:,} snapshots", "Lower league.size."
        )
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
