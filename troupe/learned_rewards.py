"""The reward that `airl` has learned: as a function, and as a wrapper to train on."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from actors.errors import InputError
from cluster import credentials
from cluster.run_folder import RunFolder
from learner import checkpoints
from learner.algorithms.imitation.airl import AIRLAdversary, AIRLSettings


class Reward:
    """The learned reward of a step, without its shaping. Only differences between steps count."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        path = Path(run).expanduser()
        checkpoint = checkpoints.load(path) if path.is_file() else RunFolder(path).load_checkpoint()
        given = credentials.expanded({"algorithm": checkpoint.run["config"]["algorithm"]})[
            "algorithm"
        ]
        if "discriminator" not in checkpoint.learner or given["name"] != "airl":
            raise InputError(f"{run} holds no reward. Only a run or a checkpoint of airl does.")
        # The discriminator goes with the newest normaliser.
        checkpoint = replace(
            checkpoint, weights=checkpoint.run["weights_in_training"] or checkpoint.weights
        )
        self._policy, settings = checkpoint.policy(), AIRLSettings.model_validate(given)
        with torch.random.fork_rng(devices=[]):
            network = AIRLAdversary.new_network(settings, self._policy).requires_grad_(False)
        network.load_state_dict(checkpoint.learner["discriminator"]["weights"])
        self._network, self.uses_actions, gamma = (
            network.reward,
            settings.reward_uses_actions,
            settings.gamma,
        )
        ever_after = network.absorbing_logit / (1 - gamma) + network.absorbing_potential
        self.terminal_reward = float(gamma * ever_after)

    def __call__(
        self, obs: Any, action: Any = None, next_obs: Any = None, terminated: bool = False
    ) -> float:
        """For one step from `obs`. A terminal one also earns all that the absorbing state will."""
        (codec, actions), vectors = self._policy.codecs, None
        try:
            codec.check(obs)
            inputs = self._policy.inputs(torch.from_numpy(codec.encode_each([obs])))
            if self.uses_actions:
                vectors = actions.vectors(torch.from_numpy(actions.encode([action])))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"This is not one step of the env that airl saw: {error}") from error
        return float(self._network(inputs, vectors)) + self.terminal_reward * terminated


def load_reward(run: str | os.PathLike[str]) -> Reward:
    """The reward that a run of `airl` has learned."""
    return Reward(run)


class LearnedRewards(gym.Wrapper):
    """Replaces an env's rewards with those that a run of `airl` has learned."""

    def __init__(self, env: gym.Env, run: str) -> None:
        super().__init__(env)
        self._reward = Reward(run)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._seen, info = self.env.reset(**options)
        return self._seen, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        seen, _, terminated, truncated, info = self.env.step(action)
        reward, self._seen = self._reward(self._seen, action, seen, terminated), seen
        return seen, reward, terminated, truncated, info
