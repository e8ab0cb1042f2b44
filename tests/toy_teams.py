"""Small PettingZoo envs."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Scripted(ParallelEnv):
    """a earns 1, 1 and dies. b joins for step 3 and earns 4. c is finished when first seen."""

    metadata = {}  # noqa: RUF012

    def __init__(self, stranger_at=None):
        self.possible_agents, self.stranger_at = ["a", "b", "c"], stranger_at
        self.steps = 0

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.zeros(len(self.agents))  # Of no use, since its size changes

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a"]
        return {"a": np.zeros(1, "f")}, {"a": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t, self.steps = self.t + 1, self.steps + 1
        rewards = [{"a": 1}, {"a": 1, "b": 0, "c": 0}, {"b": 4}][self.t - 1]
        ended = {agent: self.t > 1 and (agent != "b" or self.t == 3) for agent in rewards}
        self.agents = [agent for agent in rewards if not ended[agent]]
        seen = {agent: np.full(1, np.nan if ended[agent] else self.t, "f") for agent in rewards}
        stranger = {"ghost": 1} if self.steps == self.stranger_at else {}
        return seen, rewards | stranger, ended, dict.fromkeys(ended, False), {}


class Cues(ParallelEnv):
    """Each agent earns 1 for answering its own cue, in a way that depends on its kind.

    A picker names it among the allowed actions, and a pointer moves towards it. With `delayed`, the
    cue is shown a step before it counts. Everyone also earns a luck that only the state shows.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, pointers=1, luck=0.0, delayed=False, render_mode=None):
        self.possible_agents = ["picker_0", "picker_1", *(f"pointer_{n}" for n in range(pointers))]
        self.spread, self.delayed, self.rng = luck, delayed, np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Discrete(3) if "picker" in agent else spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3) if "picker" in agent else spaces.Box(-1, 1, (1,))

    def state(self):
        return np.array([self.luck], "f")

    def render(self):
        return np.full((8, 8, 3), 60 * self.t, np.uint8)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.t, self.agents = 0, self.possible_agents[:]
        return self._deal()

    def _deal(self):
        is_hidden = self.delayed and self.t % 2
        if not is_hidden:
            self.cues = {agent: int(self.rng.integers(2)) for agent in self.possible_agents}
        self.luck = self.spread * self.rng.normal()
        seen = {
            agent: (2 if is_hidden else cue)
            if "picker" in agent
            else np.array([2 * cue - 1, 0], "f")
            for agent, cue in self.cues.items()
        }
        return seen, {
            a: {"action_mask": np.array([1, 1, 0])} if "picker" in a else {} for a in seen
        }

    def step(self, actions):
        assert all(actions[agent] != 2 for agent in actions if "picker" in agent)
        counts = not self.delayed or self.t % 2
        rewards = {
            agent: self.luck
            + counts * float(self.cues[agent] == (action if "picker" in agent else action[0] > 0))
            for agent, action in actions.items()
        }
        self.t += 1
        seen, infos = self._deal()
        self.agents = self.agents if self.t < 4 else []
        return seen, rewards, dict.fromkeys(seen, False), dict.fromkeys(seen, self.t == 4), infos


class Hands(ParallelEnv):
    """One round of rock, paper, scissors; or with `ladder`, of the higher number wins."""

    metadata = {}  # noqa: RUF012

    def __init__(self, ladder=False):
        self.possible_agents, self.ladder = ["player_0", "player_1"], ladder

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        gap, agents, self.agents = actions["player_0"] - actions["player_1"], self.agents, []
        won = np.sign(gap) if self.ladder else (gap + 1) % 3 - 1
        rewards = {"player_0": won, "player_1": -won}
        return dict.fromkeys(agents, 0), rewards, dict.fromkeys(agents, True), {}, {}


def team(env, algorithm="ppo", steps=2000, **kwargs):
    return {
        "env": {"id": env if "/" in env or ":" in env else f"toy_teams:{env}", "kwargs": kwargs},
        "algorithm": {"name": algorithm, "unroll": 8, "batch_steps": 64, "lr": 5e-3},
        "cluster.address": "serial",
        "learner.threads": 1,
        "eval.episodes": 0,
        "stop.steps": steps,
    }
