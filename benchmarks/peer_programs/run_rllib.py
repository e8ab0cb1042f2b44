"""RLlib's IMPALA, as `peers.py` runs it, on a Ray that stays on loopback."""

import json
import sys

from cluster.ray_backend.start import private_ray


def atari(_):
    import ale_py
    import gymnasium as gym
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    gym.register_envs(ale_py)
    env = gym.make(f"ALE/{game.title()}-v5", frameskip=1, repeat_action_probability=0.0)
    return wrap_atari_for_new_api_stack(env, dim=84, framestack=4)


given = json.loads(sys.argv[1])
game, runners, copies, unroll = given["game"], given["runners"], given["copies"], given["unroll"]
with private_ray(cpus=runners + 2):
    from ray.rllib.algorithms.impala import IMPALAConfig
    from ray.tune import register_env

    register_env("atari", atari)
    # The last convolution covers its whole input, and so is `nature`'s dense layer.
    nature = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"], [512, 7, 1, "valid"]]
    model = {"conv_filters": nature, "vf_share_layers": True} if game else {}
    algorithm = (
        IMPALAConfig()
        .environment("atari" if game else "CartPole-v1")
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=copies // runners,
            rollout_fragment_length=unroll,
        )
        .learners(num_learners=0)
        .training(train_batch_size_per_learner=copies * unroll)
        .rl_module(model_config=model or {"fcnet_hiddens": [64, 64]})
        .reporting(min_time_s_per_iteration=1)
        .build_algo()
    )
    while True:
        result = algorithm.train()
        collected = result.get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0)
        learned = result.get("learners", {}).get("__all_modules__", {})
        steps = min(collected, learned.get("num_env_steps_trained_lifetime", 0))
        print(json.dumps({"steps": int(steps)}), flush=True)
