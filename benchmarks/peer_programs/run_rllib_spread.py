"""RLlib's multi-agent PPO with one shared policy, as `teams.py` runs it, on loopback."""

import json
import sys

from cluster.ray_backend.start import private_ray


def spread(_):
    from mpe2 import simple_spread_v4
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    return ParallelPettingZooEnv(simple_spread_v4.parallel_env())


given = json.loads(sys.argv[1])
with private_ray(cpus=4):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env

    register_env("spread", spread)
    algorithm = (
        PPOConfig()
        .environment("spread")
        .multi_agent(policies={"agent"}, policy_mapping_fn=lambda *_, **__: "agent")
        .env_runners(num_env_runners=2, num_envs_per_env_runner=given["copies"] // 2)
        .learners(num_learners=0)
        .training(
            train_batch_size_per_learner=given["batch_steps"],
            minibatch_size=given["minibatch_steps"],
            num_epochs=given["epochs"],
        )
        .rl_module(model_config={"fcnet_hiddens": given["hidden"], "vf_share_layers": False})
        .build_algo()
    )
    while True:
        steps = algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]
        print(json.dumps({"steps": int(steps)}), flush=True)
