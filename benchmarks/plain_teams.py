"""A PettingZoo env that costs next to nothing for each agent."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Crowd(ParallelEnv):
    metadata: ClassVar = {}

    def __init__(self, agents):
        self.possible_agents, self.rng = (
            [f"agent_{n}" for n in range(agents)],
            np.random.default_rng(0),
        )

    def observation_space(self, agent):
        return spaces.Box(0, 1, (16,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self):
        return dict(zip(self.agents, self.rng.random((len(self.agents), 16), "f"), strict=True))

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, self.possible_agents
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        seen, rewards = self.observe(), {agent: float(a == 1) for agent, a in actions.items()}
        self.agents = self.agents if self.t < 50 else []
        return seen, rewards, dict.fromkeys(seen, False), dict.fromkeys(seen, self.t == 50), {}
