"""Datasets written by Minari itself, as other people's are."""

import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage


def episode(observations, actions, rewards=None, end="terminations", **more):
    last = np.arange(len(actions)) == len(actions) - 1
    flags = {name: last & (name == end) for name in ("terminations", "truncations")}
    rewards = np.ones(len(actions)) if rewards is None else np.array(rewards, float)
    return (
        {"observations": observations, "actions": np.array(actions), "rewards": rewards}
        | flags
        | more
    )


def write(name, env, episodes, data_format="hdf5"):
    Path(name).mkdir(parents=True)
    storage = MinariStorage.new(
        Path(name, "data").absolute(), env.observation_space, env.action_space, None, data_format
    )
    with warnings.catch_warnings(action="ignore"):
        storage.update_episodes([EpisodeBuffer(**each) for each in episodes])
    return name


def played(env, act, count):
    """Episodes of a function of the observation."""
    episodes = []
    for seed in range(count):
        seen, actions, ends = [env.reset(seed=seed)[0]], [], (False, False)
        while not any(ends):
            actions.append(act(seen[-1]))
            observation, _, *ends, _ = env.step(actions[-1])
            seen.append(observation)
        episodes.append(
            episode(np.array(seen), actions, end="terminations" if ends[0] else "truncations")
        )
    return episodes


def cartpole(name, act, count=10):
    return write(name, env := gym.make("CartPole-v1"), played(env, act, count))


def balance(observation):
    return int(observation @ [0.1, 0.5, 8, 2] > 0)


def first_allowed(observation, mask):
    return int(np.argmax(mask))


def echo(observation):
    """For `Cue` with a Dict."""
    return observation["b"]


def too_high(observation):
    return 7
