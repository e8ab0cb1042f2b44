"""REINFORCE (Williams 1992): the policy gradient from the returns of whole episodes."""

from collections import defaultdict
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from actors.envs.vec_env import make_vec_env
from actors.networks.normalization import Moments
from actors.networks.precision import reusing_lowered_weights
from actors.policies.agents import PolicyAgent
from actors.policies.base import PolicySpec
from actors.rollouts.episodes import play
from actors.seeds import env_seeds
from actors.settings import NonNegative, Positive
from learner.base.learner import BatchLearner
from learner.base.settings import Transferring
from learner.batches import unjoined
from learner.checkpoints import State
from learner.losses import actor_critic_loss, explained_variance
from learner.protocol import ActorContext, Algorithm, Packet, Params, Plan, Setup
from learner.sources.packet_queue import PacketQueue
from learner.sources.protocol import Payload

_BYTES_PER_PASS, _IMAGES_MEASURED = 8 << 20, 256
_BASELINE_RATE = 0.3


class ReinforceSettings(Transferring):
    head: ClassVar = "actor_critic"
    plays_whole_games: ClassVar = True
    acts_on_gpus: ClassVar = False
    fixed_on_resume: ClassVar = ("baseline",)
    image_defaults: ClassVar = {"lr": 5e-4}
    box_defaults: ClassVar = {"entropy_weight": 0.0}

    lr: Positive = 3e-3
    entropy_weight: NonNegative = 0.001
    value_weight: NonNegative = 0.5
    baseline: Literal["none", "mean", "value"] = "value"

    def unused_keys(self) -> dict[str, str]:
        critic = {} if self.baseline == "value" else {"value_weight": "algorithm.baseline=value"}
        return super().unused_keys() | critic

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "value" if self.baseline == "value" else "none"}

    def plan(self, spec: PolicySpec) -> Plan:
        return Plan(16 if spec.network == "mlp" else 4, shared_out=False, learner="light")


class ReinforceActor:
    """Each env plays one episode. The task is the running mean return."""

    def __init__(self, setup: Setup[ReinforceSettings], context: ActorContext) -> None:
        self.settings, self.policy, self._context = setup.settings, setup.new_policy(), context
        self._gradient, self._version = self.policy.gradient_buffer(), -1
        self._agent = PolicyAgent(
            self.policy, setup.copies, lambda x: self.policy.sample(x, context.rng)
        )
        self._envs = make_vec_env(
            setup.source, self.policy.codecs, setup.copies, subsets=True, on_step=context.on_step
        )
        self.close = self._envs.close

    def set_params(self, params: Params) -> None:
        self.policy.load(params.arrays)
        self._version = params.version

    def collect(self, task: float) -> Packet:
        policy, settings, unit = self.policy, self.settings, float(self.policy.reward_scale.unit)
        with reusing_lowered_weights():
            episodes, seen, taken, earned = self._play()
        size, sent = max(1, _BYTES_PER_PASS // seen[0].nbytes), defaultdict[str, Any](float)
        self._gradient.zero_()
        parts = (torch.from_numpy(array).split(size) for array in (seen, taken, earned / unit))
        for observations, actions, returns in zip(*parts, strict=True):
            heads, _ = policy(observations)
            values = heads.get("value", returns)  # Without a critic, its loss is zero.
            baseline = {"none": 0.0, "mean": task / unit, "value": values.detach()}
            log_probs, entropy = policy.log_probs_and_entropy(heads["action"], actions)
            policy_loss = -(log_probs * (returns - baseline[settings.baseline])).mean()
            valid = torch.ones(len(returns), dtype=torch.bool)
            terms = policy_loss, values, returns, entropy, valid
            loss, metrics = actor_critic_loss(
                settings.value_weight, settings.entropy_weight, *terms
            )
            if policy.has_value:
                metrics["explained_variance"] = explained_variance(values, returns, valid)
            # A sum over each episode's steps. A mean over them would favour short episodes.
            (loss * len(returns) / len(episodes)).backward()
            for name, value in metrics.items():
                sent[name] += value.item() * len(returns) / len(earned)
            self._context.on_step()
        sent |= {"gradient": self._gradient.numpy().copy(), "mean_return": earned.mean()}
        stride = 1 + len(earned) // _IMAGES_MEASURED * bool(policy.observations.images)
        moments = policy.measure(seen[::stride]) if policy.normalizer.enabled else None
        scale = Moments.of(earned) if settings.scale_rewards else None
        return Packet(self._version, len(earned), episodes, Payload(dict(sent), moments, scale))

    @torch.no_grad()
    def _play(self) -> tuple[list[Any], NDArray, NDArray, NDArray]:
        """The episodes, and the observation, action and discounted return of each step."""
        source, policy, rows, returns = self._envs.source, self.policy, list[Any](), []
        future = np.zeros(self._envs.num_envs)

        def record(ids: NDArray, observations: NDArray, actions: NDArray, step: Any) -> None:
            following, rewards, terminated, truncated = step
            rewards = rewards.clip(-1, 1) if source.settings.clip_rewards else rewards
            rows.append((ids, rewards, observations, actions))
            is_cut = (truncated | (len(rows) >= source.max_length)) & ~terminated
            if policy.has_value and is_cut.any():  # It is worth the value of its last state.
                values = policy(torch.from_numpy(following[is_cut]))[0]["value"]
                future[ids[is_cut]] = (values * policy.reward_scale.unit).numpy()
            self._context.on_step()

        seeds = env_seeds(self._context.rng, len(future))
        episodes = play(self._envs, self._agent, seeds, source.max_length, record).episodes()
        for ids, rewards, _, _ in reversed(rows):
            future[ids] = rewards + self.settings.gamma * future[ids]
            returns.append(future[ids].astype(np.float32))
        seen, taken = (np.concatenate([row[column] for row in rows]) for column in (2, 3))
        return episodes, seen, taken, np.concatenate(returns[::-1])


class ReinforceLearner(BatchLearner[ReinforceSettings]):
    mean_return = 0.0  # Of earlier batches only, so that it leaves the gradient unbiased

    def make_source(self, setup: Setup[ReinforceSettings]) -> PacketQueue:
        return PacketQueue(
            self.policy, "one_from_each", 0, join=unjoined, task=lambda: self.mean_return
        )

    def learn_from(self, batch: Any) -> dict[str, Any]:
        metrics = self.apply_gradients(batch)
        self.mean_return += _BASELINE_RATE * (float(metrics["mean_return"]) - self.mean_return)
        return metrics

    def state_dict(self) -> State:
        return super().state_dict() | {"mean_return": self.mean_return}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.mean_return = state["mean_return"]


ALGORITHM = Algorithm(ReinforceSettings, ReinforceActor, ReinforceLearner)
