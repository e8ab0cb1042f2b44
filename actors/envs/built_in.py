"""Importing this registers troupe's own envs with Gymnasium."""

import gymnasium as gym

from actors.envs.shock import TIME_LIMIT

gym.register(
    "troupe/Shock-v0",
    entry_point="actors.envs.shock:ShockEnv",
    vector_entry_point="actors.envs.shock:ShockVectorEnv",
    max_episode_steps=TIME_LIMIT,
)
gym.register("troupe/FourRooms-v0", "actors.envs.four_rooms:FourRooms", max_episode_steps=200)
