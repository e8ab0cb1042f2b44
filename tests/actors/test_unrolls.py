import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import actor_and_learner, lines, tiny, train

import troupe
from actors.envs.source import EnvSource, find_env
from actors.settings import AtariSettings, EnvSettings
from actors.spaces.frames import restack, unstack


def play(settings, steps):
    actor, _ = actor_and_learner(settings | {"algorithm.unroll": steps, "algorithm.name": "impala"})
    rng, actions = np.random.default_rng(0), actor.policy.actions.size
    return actor.unroll(lambda outputs: rng.integers(actions, size=len(outputs)))


def atari(game, **protocol):
    brief = {"actors.envs": 2, "stop.steps": 1, "eval.episodes": 0}
    return {"env.id": f"ALE/{game}-v5", "env.atari": protocol} | brief


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_three_episodes_of_four_steps_are_twelve_transitions(ending):
    unroll = play(tiny("impala", "Steady", ending=ending) | {"actors.envs": 1}, 15)
    assert unroll.episodes == [(4.0, 4, None)] * 3
    assert unroll.valid.sum() == unroll.rewards.sum() == 12
    assert getattr(unroll, ending).sum() == (unroll.terminated | unroll.truncated).sum() == 3


def test_no_transition_joins_two_episodes():
    unroll = play(tiny("impala", "Clock"), 30)
    before, after = unroll.observations[:-1][unroll.valid], unroll.observations[1:][unroll.valid]
    assert (after - before == [1, 0]).all()


def test_every_env_has_its_own_seed_and_runs_repeat():
    def draws(seed, folder):
        settings = tiny("impala", "Clock", steps=64, length=15)
        run = train(folder, settings, {"seed": seed, "actors.count": 2, "actors.envs": 2})
        return [episode["return"] for episode in lines(run.path, "episodes")[:4]]

    first = draws(0, "a")
    assert len(set(first)) == 4
    assert draws(0, "b") == first
    assert not set(draws(1, "c")) & set(first)


def test_lost_lives_and_clipping_shape_returns_but_not_the_score(monkeypatch):
    class ThreeLives(gym.Env):
        observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.lives = 3
            return self.observation_space.low, {"lives": 3}

        def step(self, action):
            self.lives -= 1
            return self.observation_space.low, 7.0, not self.lives, False, {"lives": self.lives}

    class Games(gym.vector.SyncVectorEnv):
        def reset(self, *, seed):  # ALE takes an array of seeds.
            return super().reset()

    monkeypatch.setattr(EnvSource, "vector", lambda *_: Games([ThreeLives]))
    unroll = play(atari("Breakout", life_loss=True) | {"actors.envs": 1}, 4)
    assert unroll.episodes == [(21.0, 3, None)]
    assert unroll.rewards[:, 0].tolist() == [1, 1, 1, 0]
    assert unroll.terminated[:, 0].tolist() == unroll.valid[:, 0].tolist() == [True] * 3 + [False]


def test_a_real_game_is_scored_raw_and_whole():
    clipped = play(atari("SpaceInvaders", life_loss=True) | {"actors.envs": 1}, 1000)
    raw = play(atari("SpaceInvaders") | {"actors.envs": 1, "env.clip_rewards": False}, 1000)
    score, length, _ = clipped.episodes[0]
    assert clipped.episodes == raw.episodes
    assert score == raw.rewards[:length].sum() > clipped.rewards[:length].sum() > 0
    assert (clipped.terminated[:length].sum(), raw.terminated[:length].sum()) == (3, 1)


@pytest.mark.parametrize("depth", [2, 4])
@pytest.mark.parametrize("max_frames", [60, 8])
def test_frames_sent_once_are_stacked_as_ale_stacked_them(depth, max_frames):
    protocol = {"max_frames": max_frames, "noop_max": 0, "frame_stack": depth}
    unroll = play(atari("Breakout", **protocol), 40)
    assert not unroll.valid.all()
    for t in range(20):  # An unroll may begin anywhere, in the padding too.
        stacks, first = unroll.observations[t:], torch.from_numpy(unroll.first[t:])
        assert np.array_equal(restack(torch.from_numpy(unstack(stacks)), first), stacks)


def test_the_atari_protocol_is_applied_and_recorded():
    settings = atari("Pong", frame_size=42, frame_stack=2, full_action_space=True, max_frames=200)
    run = train("run", settings, {"algorithm.name": "a3c", "cluster.address": "serial"})
    env = troupe.make_env(run.path)
    assert (env.observation_space.shape, env.action_space.n) == ((2, 42, 42), 18)
    assert env.action_space.contains(troupe.load_policy(run.path).act(env.reset(seed=0)[0]))
    assert max(troupe.evaluate(run.path, episodes=2).lengths) <= 50
    recorded = (run.path / "config.yaml").read_text()
    assert all(f"{key}:" in recorded for key in AtariSettings.model_fields)
    assert "sticky_actions: 0.25" in recorded
    assert "clip_rewards: true" in recorded


def test_an_envs_own_vector_class_is_used():
    env = find_env(EnvSettings(id="CartPole-v1")).vector(3, threads=1, subsets=False)
    assert type(env).__name__ == "CartPoleVectorEnv"


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_episodes_that_end_together_are_staggered_and_only_whole_ones_are_reported(backend):
    env = {"env.id": "MountainCar-v0", "env.backend": backend}
    env["env.kwargs"] = {"max_episode_steps": 60}
    actor, _ = actor_and_learner(tiny("ppo", "Steady") | env | {"actors.envs": 8})
    unrolls = [actor.unroll() for _ in range(16)]
    assert {each[:2] for unroll in unrolls for each in unroll.episodes} == {(-60, 60)}
    truncated, valid, speeds = (
        np.concatenate(parts)
        for parts in zip(
            *((u.truncated, u.valid, u.observations[1:, :, 1]) for u in unrolls), strict=True
        )
    )
    assert truncated[59].all() and truncated[-61:].sum(1).max() < 4
    assert (valid[1:] == ~truncated[:-1]).all()
    assert not speeds[~valid].any()  # A new episode begins at rest.
