"""Using a saved policy: acting, scoring, recording and exporting.

A `run` is a run folder, or one checkpoint file. A policy acts in the mode that its run recorded,
unless `mode` says otherwise.
"""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from actors.agent import Mode
from actors.datasets.files import write_dataset
from actors.envs.lookup import Factory
from actors.envs.probe import probe_env
from actors.envs.source import EnvSource, find_env
from actors.errors import InputError
from actors.evaluation.onnx_export import export_policy
from actors.evaluation.recording import recording
from actors.evaluation.scoring import MOST_ENVS, Evaluation, episode_seeds, evaluate_policy
from actors.evaluation.trained_policy import TrainedPolicy
from actors.evaluation.video import record as film
from actors.policies.base import Policy
from actors.policies.team import TeamPolicy, fits_seats
from actors.seeds import own_globals
from cluster import controls, credentials
from cluster.config.validation import Tree, validate
from cluster.run_folder import RunFolder
from learner import checkpoints
from learner.checkpoints import Checkpoint
from troupe import experiments

RunPath = str | os.PathLike[str]
_LIVE_RUN_PATIENCE_S = 30.0
log = logging.getLogger("troupe")


def load_policy(
    run: RunPath, *, best: bool = False, mode: Mode | None = None, agent: str | None = None
) -> TrainedPolicy:
    """The run's newest or best policy, on the CPU. Among several, `agent` says whose."""
    policy, mode = _agents_policy(run, best, mode, agent)
    if policy.spec.game and policy.spec.search:
        raise InputError(
            "This policy searches from a game's position, which an observation does not give. Use "
            "troupe.load_player(run).move(moves_so_far)."
        )
    return TrainedPolicy(policy, mode)


def export(
    run: RunPath,
    file: RunPath,
    *,
    best: bool = False,
    mode: Mode | None = None,
    agent: str | None = None,
) -> None:
    """Write the run's newest or best policy as one ONNX file. Among several, `agent` says whose."""
    policy, mode = _agents_policy(run, best, mode, agent)
    export_policy(policy, Path(file).expanduser(), mode)


def make_env(run: RunPath, *, env: Factory | None = None) -> Any:
    """One env, or a new game, that gives observations as in training. Its rewards are raw."""
    folder, checkpoint = open_run(run)
    return _source(
        _settings(folder, checkpoint, {}, as_evaluated=False), folder, checkpoint, env
    ).single()


def evaluate(
    run: RunPath,
    episodes: int = 20,
    seed: int = 0,
    max_length: int | None = None,
    *,
    best: bool = False,
    env: Factory | None = None,
    video: RunPath | None = None,
    mode: Mode | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Score the run's newest or best policy on fresh episodes of its evaluation env.

    `overrides` change that env, as in {"env.kwargs.level": 3}. `video` is an .mp4 or .gif file
    for the first episode.
    """
    _check_counts(episodes, seed, max_length)
    folder, checkpoint = open_run(run, best, asks_live_run=True)
    policy, mode = policy_of(checkpoint, mode)
    if video is not None and policy.spec.game:
        raise InputError("A game has no pictures to film. Watch it by troupe play.")
    place = env_of(folder, checkpoint, overrides, env, max_length, True, render=video is not None)
    with own_globals(seed), place as source:
        if video is not None:
            first_seed, file = int(episode_seeds(seed, episodes)[0]), Path(video).expanduser()
            film(policy, mode, source, first_seed, file)
        count, envs = _actors(checkpoint)
        most, env_steps = min(MOST_ENVS, max(1, count) * envs), checkpoint.run["env_steps"]
        return evaluate_policy(policy, source, episodes, seed, most, mode, env_steps)


def record(
    run: RunPath,
    folder: RunPath,
    episodes: int = 20,
    seed: int = 0,
    max_length: int | None = None,
    *,
    best: bool = False,
    env: Factory | None = None,
    mode: Mode | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[float]:
    """Write episodes of the run's policy in its training env as a Minari dataset.

    Return their scores. The other arguments are those of `evaluate`.
    """
    _check_counts(episodes, seed, max_length)
    (home, checkpoint), scores = open_run(run, best, asks_live_run=True), []
    (policy, mode), seeds = policy_of(checkpoint, mode), episode_seeds(seed, episodes)

    def scored(episode: dict[str, Any]) -> dict[str, Any]:
        scores.append(float(episode["rewards"].sum()))
        return episode

    with own_globals(seed), env_of(home, checkpoint, overrides, env, max_length, False) as source:
        name = checkpoint.run["config"]["algorithm"]["name"]
        spaces, played = recording(policy, mode, source, seeds)
        write_dataset(Path(folder).expanduser(), spaces, map(scored, played), algorithm_name=name)
    return scores


def _check_counts(episodes: int, seed: int, max_length: int | None) -> None:
    if not 1 <= episodes <= 10**7 or seed < 0 or (max_length is not None and max_length < 1):
        raise InputError(
            "Give 1 to 10,000,000 episodes, a seed of 0 or more, and a max length of 1 or more."
        )


@contextmanager
def env_of(
    folder: RunFolder,
    checkpoint: Checkpoint,
    overrides: Mapping[str, Any] | None,
    factory: Factory | None,
    max_length: int | None,
    as_evaluated: bool,
    render: bool = False,
) -> Iterator[EnvSource]:
    """Checked against the policy. Its first env is built already."""
    changes = experiments.override({}, overrides or {})
    if others := changes.keys() - {"env"}:
        raise InputError(f"{min(others)} cannot change for an evaluation. Override only env keys.")
    settings, lifted = credentials.lift_passwords(
        _settings(folder, checkpoint, changes, as_evaluated)
    )
    with credentials.guarding(settings, lifted), ExitStack() as stack:
        facts = probe_env(_source(settings, folder, checkpoint, factory), stack, render)
        spaces = replace(checkpoint.spec, observations=facts.observations, actions=facts.actions)
        if not (checkpoint.spec.fits(spaces) and fits_seats(checkpoint.spec, facts.source.seats)):
            raise InputError("The env's spaces are not those that the run was trained on.")
        source, opponents = facts.source, checkpoint.run["config"]["eval"].get("opponents", "auto")
        opponents = () if opponents == "auto" else tuple(opponents)
        yield replace(source, max_length=max_length or source.max_length, opponents=opponents)


def open_run(
    run: RunPath, best: bool = False, asks_live_run: bool = False
) -> tuple[RunFolder, Checkpoint]:
    folder = RunFolder(run)
    if folder.path.is_file() or folder.path.suffix == ".safetensors":
        if best:
            raise InputError(f"{folder.path} is one checkpoint. For the best, give its run folder.")
        home = folder.path.parents[folder.path.parent.name == "checkpoints"]
        return RunFolder(home), checkpoints.load(folder.path)
    current = _ask_for_weights(folder) if asks_live_run and not best else None
    return folder, current or folder.load_checkpoint(best)


def _ask_for_weights(folder: RunFolder) -> Checkpoint | None:
    """Those that a live run has now. A callback would wait for its own run in vain."""
    if (
        not (folder.is_live() and folder.status.exists())
        or folder.read_status()["pid"] == os.getpid()
    ):
        return None
    with suppress(OSError, InputError):  # Another user's folder, or a run that is just ending
        folder.current.unlink(missing_ok=True)
        controls.send(folder.path, "policy")
        deadline = time.monotonic() + _LIVE_RUN_PATIENCE_S
        while folder.is_live() and time.monotonic() < deadline:
            if folder.current.exists():
                return checkpoints.load(folder.current)
            time.sleep(0.05)
    if folder.is_live():
        log.warning("The run did not hand over its weights, so its last checkpoint is scored.")
    return None


def policy_of(checkpoint: Checkpoint, mode: Mode | None) -> tuple[Policy, Mode]:
    policy = checkpoint.policy()
    if mode not in (None, *get_args(Mode)):
        raise InputError(f"The mode is {mode!r}, but should be greedy or sampled.")
    if mode == "sampled" and not policy.is_stochastic:
        raise InputError("This policy has no distribution to sample actions from. Use greedy.")
    return policy, mode or checkpoint.run["mode"]


def _agents_policy(
    run: RunPath, best: bool, mode: Mode | None, agent: str | None
) -> tuple[Policy, Mode]:
    policy, mode = policy_of(open_run(run, best)[1], mode)
    if isinstance(policy, TeamPolicy):
        return policy.policy_of(agent), mode
    if agent is not None:
        raise InputError(f"The agent {agent!r} would be ignored, since this run has only one.")
    return policy, mode


def _actors(checkpoint: Checkpoint) -> tuple[int, int]:
    actors = credentials.expanded({"actors": checkpoint.run["config"]["actors"]})["actors"]
    return int(actors["count"]), int(actors["envs"])


def _settings(folder: RunFolder, checkpoint: Checkpoint, changes: Tree, as_evaluated: bool) -> Tree:
    """The env section, under `eval.env` if it is wanted as evaluated, under the changes."""
    config = checkpoint.run["config"]

    def merged(config: Tree) -> Tree:
        tree = {"env": config.get("env") or {}}
        overlay = credentials.at(config, ("eval", "env")) if as_evaluated else None
        overlay = {key: value for key, value in (overlay or {}).items() if value is not None}
        return experiments.override(tree, {"env": overlay})

    is_team = checkpoint.spec.head == "team"  # Its agents may differ in this.
    masks = config["env"]["action_mask"] if is_team else checkpoint.spec.masked
    saved = experiments.override(merged(config), {"env.action_mask": masks})
    saved = experiments.override(saved, changes)
    with suppress(InputError):
        return credentials.restored(saved, {})
    whole = experiments.load(folder.config)[0] if folder.config.exists() else {}
    return credentials.restored(saved, merged(whole))


def _source(
    settings: Tree, folder: RunFolder, checkpoint: Checkpoint, factory: Factory | None
) -> EnvSource:
    """Its envs are numbered after the actors', and after the evaluator's of a live run."""
    count, envs = _actors(checkpoint)
    source = find_env(validate(settings | {"algorithm": {"name": "ppo"}}).env, factory)
    return source.starting_at((count + folder.is_live()) * envs)
