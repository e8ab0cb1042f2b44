"""Importing this registers troupe's own envs with Gymnasium."""

from typing import Any

import gymnasium as gym

from actors.envs.shock import TIME_LIMIT
from actors.files import require_extra

gym.register(
    "troupe/Shock-v0",
    entry_point="actors.envs.shock:ShockEnv",
    vector_entry_point="actors.envs.shock:ShockVectorEnv",
    max_episode_steps=TIME_LIMIT,
)
gym.register("troupe/FourRooms-v0", "actors.envs.four_rooms:FourRooms", max_episode_steps=200)


def _shock_duel(render_mode: str | None = None) -> Any:
    require_extra("pettingzoo", "pettingzoo")
    from actors.envs.shock_duel import ShockDuel

    return ShockDuel(render_mode)


SHOCK_DUEL = "troupe/ShockDuel-v0"
FACTORIES = {SHOCK_DUEL: _shock_duel}  # Of those that are no Gymnasium envs
