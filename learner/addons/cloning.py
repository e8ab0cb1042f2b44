"""The loss by which a policy copies an expert's actions."""

from torch import Tensor

from actors.errors import InputError
from actors.policies.base import ACTION, Policy
from actors.settings import EnvSettings
from learner.batches import Batch

# A policy that copies a deterministic expert would end with no spread, and a loss without end.
LEAST_LOG_STD = -2.0


def cloning_loss(policy: Policy, batch: Batch) -> Tensor:
    """The mean negative log-likelihood of the "actions" for the "observations"."""
    outputs = policy(batch["observations"], want=ACTION)[0]["action"]
    return -policy.log_probs_and_entropy(outputs, batch["actions"])[0].mean()


def keep_spread(policy: Policy) -> None:
    if not policy.actions.is_discrete:
        least = min(LEAST_LOG_STD, policy.spec.log_std_init)
        policy.get_parameter("log_std").data.clamp_(min=least)


def refuse_reward_settings(name: str, env: EnvSettings) -> None:
    """They would change what the learner's steps mean, and not the expert's."""
    if (env.atari and env.atari.life_loss) or (env.clip_rewards and not env.atari):
        key = "atari.life_loss" if env.atari else "clip_rewards"
        raise InputError(
            f"env.{key} has no place in {name}, which learns from no reward. Remove it."
        )
