"""Stable-Baselines3, as `peers.py` runs it. On Atari it gets the same ALE vector env as troupe."""

import json
import sys
import time
from statistics import fmean

import numpy as np
import stable_baselines3 as sb3
import torch
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecMonitor


class AleCopies(VecEnv):
    def __init__(self, game, copies):
        self.ale = AtariVectorEnv(game, copies, num_threads=2)
        super().__init__(copies, self.ale.single_observation_space, self.ale.single_action_space)

    def reset(self):
        return self.ale.reset()[0]

    def step_async(self, actions):
        self.ale.send(actions)

    def step_wait(self):
        seen, rewards, terminated, truncated, _ = self.ale.recv()
        return seen, rewards.astype(np.float32), terminated | truncated, [{} for _ in seen]

    def get_attr(self, *_):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def report(*_):
    global reported_at
    # The first step of a rollout follows the update on all steps before it.
    is_fresh = (model.num_timesteps - copies) % (unroll * copies) == 0
    if is_fresh and time.monotonic() - reported_at > 0.5:
        reported_at = time.monotonic()
        scores = [float(episode["r"]) for episode in model.ep_info_buffer][-20:]
        told = {"steps": model.num_timesteps - copies, "score": fmean(scores) if scores else None}
        print(json.dumps(told), flush=True)
    return True


given = json.loads(sys.argv[1])
game, copies, unroll, reported_at = given["game"], given["copies"], given["unroll"], 0.0
torch.set_num_threads(given["threads"])
torch.set_flush_denormal(True)
env = AleCopies(game, copies) if game else make_vec_env("CartPole-v1", copies)
policy = "CnnPolicy" if game else "MlpPolicy"
if given.get("own_recipe"):  # RL Baselines3 Zoo's for PPO on Atari
    model = sb3.PPO(
        policy, VecMonitor(env), n_steps=unroll, n_epochs=4, batch_size=256, ent_coef=0.01,
        learning_rate=lambda left: 2.5e-4 * left, clip_range=lambda left: 0.1 * left, device="cpu",
    )  # fmt: skip
elif given.get("dqn"):  # A batch of 32 for every 4 steps
    pace = {"batch_size": 32, "train_freq": unroll, "gradient_steps": unroll * copies // 4}
    model = sb3.DQN(policy, env, buffer_size=20_000, learning_starts=100, device="cpu", **pace)
else:
    model = sb3.A2C(policy, env, n_steps=unroll, device="cpu")
model.learn(10**7, report)
