"""SAC of Stable-Baselines3 or of SBX, with RL Baselines3 Zoo's hyperparameters."""

import importlib
import json
import sys
import time
from statistics import fmean

import gymnasium as gym
import torch


def play(episodes):
    env, returns = gym.make(given["env"]), []
    for seed in range(episodes):
        (seen, _), total, ended = env.reset(seed=10_000 + seed), 0.0, ()
        while not any(ended):
            seen, reward, *ended, _ = env.step(model.predict(seen, deterministic=True)[0])
            total += float(reward)
        returns.append(total)
    return fmean(returns)


def report(*_):
    global unclocked_s
    if model.num_timesteps % 100 == 0 and model.num_timesteps > model.learning_starts:
        told = {"steps": model.num_timesteps}
        if given.get("episodes") and model.num_timesteps % 400 == 0:
            started = time.monotonic()
            told["score"] = play(given["episodes"])
            unclocked_s += time.monotonic() - started
        print(json.dumps(told | {"unclocked_s": unclocked_s}), flush=True)
    return True


given, unclocked_s = json.loads(sys.argv[1]), 0.0
torch.set_num_threads(given["threads"])
torch.set_flush_denormal(True)
library = importlib.import_module(given["library"])
zoo = {"learning_rate": 1e-3} if given["env"] == "Pendulum-v1" else {}
model = library.SAC("MlpPolicy", given["env"], seed=given.get("seed"), device="cpu", **zoo)
model.learn(10**7, report)
