"""IMPALA's trained steps a second on CartPole, beside Stable-Baselines3's A2C.

Both have 64-64 networks and make one pass over the data.
"""

from harness import peer_python, peer_rate, train

A2C = """
import sys, time, torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
envs, unroll, threads = map(int, sys.argv[1:])
torch.set_num_threads(threads)
model = A2C("MlpPolicy", make_vec_env("CartPole-v1", envs), n_steps=unroll, device="cpu")
model.learn(10_000)
started = time.perf_counter()
model.learn(100_000)
print(model.num_timesteps / (time.perf_counter() - started))
"""

python = peer_python("sb3", "stable-baselines3==2.9.*")
peer = max(
    peer_rate(python, A2C, 64, unroll, threads) for unroll, threads in [(5, 1), (32, 1), (32, 2)]
)
print(f"Stable-Baselines3 A2C, 64 envs, best of 3 settings: {peer:,.0f} steps a second")
for label, words in {
    "the recipe": [],
    "64 envs in all": ["actors.count=1", "actors.envs=64"],
}.items():
    with train(
        "cartpole-impala", "stop={return: null, steps: null, seconds: 25}", *words
    ) as result:
        rate = result.rate("trained_steps")
    print(f"troupe impala, {label}: {rate:,.0f} steps a second, {rate / peer:.1f}x", flush=True)
