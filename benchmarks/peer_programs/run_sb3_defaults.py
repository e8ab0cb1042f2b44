"""Stable-Baselines3 with its defaults. It prints its best score, and when it first had that.

Its clock is the CPU time of its one thread, without its evaluations. The best of many noisy
evaluations is a lucky one, so those weights play again, on fresh episodes. Given `timed_steps`,
it prints only its steps a second, by the wall clock and with its default threads.
"""

import copy
import importlib
import json
import sys
import time
from functools import reduce

import gymnasium as gym
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def make_env():
    names = (name.split(":") for name in given["wrappers"])
    wrappers = [getattr(importlib.import_module(module), name) for module, name in names]
    return reduce(lambda env, wrap: wrap(env), wrappers, gym.make(given["env"]))


def score(episodes, seed):
    envs = make_vec_env(make_env, min(episodes, 20), seed)
    return float(evaluate_policy(model, envs, episodes, deterministic=True)[0])


def clock():
    return time.process_time() - unclocked_s


def on_step(*_):
    global unclocked_s
    if marks and (now := clock()) >= marks[0]:
        marks.pop(0)
        weights = copy.deepcopy(model.policy.state_dict())
        curve.append((now, score(given["episodes"], 1000), weights))
        unclocked_s = time.process_time() - now
    return bool(marks)


given, curve, unclocked_s = json.loads(sys.argv[1]), [], 0.0
marks = [*range(5, 60, 5), *range(60, given["seconds"] + 1, 20)]
torch.set_flush_denormal(True)
kind = getattr(sb3, given["algorithm"].upper())
model = kind("MlpPolicy", make_env(), seed=given["seed"], device="cpu")
if steps := given.get("timed_steps"):
    model.learn(getattr(model, "learning_starts", 0))
    started, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    print(json.dumps((model.num_timesteps - before) / (time.perf_counter() - started)))
    sys.exit()
torch.set_num_threads(1)
# DQN's exploration follows the share of the run that is left, which only the clock knows.
model._update_current_progress_remaining = lambda *_: setattr(
    model, "_current_progress_remaining", max(0, 1 - clock() / given["seconds"])
)
model.learn(10**9, on_step)
best_s, _, weights = max(curve, key=lambda point: point[1])
model.policy.load_state_dict(weights)
best = score(5 * given["episodes"], 2000)
first_s = min([best_s, *(seconds for seconds, each, _ in curve if each >= best)])
points = [(round(seconds), round(each, 3)) for seconds, each, _ in curve]
print(
    json.dumps({"score": best, "seconds": first_s, "steps": model.num_timesteps, "curve": points})
)
