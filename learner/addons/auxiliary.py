"""UNREAL's auxiliary tasks (Jaderberg et al. 2017), which train the torso on old unrolls."""

from collections import deque
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from actors.errors import InputError
from actors.networks.flat_module import FlatModule
from actors.policies.base import Policy
from actors.settings import Count, NonNegative, Settings
from learner.addons.addon import Addon
from learner.batches import Batch, forward_over, heads_over, outcomes_of
from learner.losses import value_loss
from learner.returns import Outcomes, lambda_advantages
from learner.training.settings import GradientSettings

GRID, HISTORY = 10, 3
_PIXEL_GAMMA, _MOMENTS_KEPT, _MOMENTS_PER_STEP = 0.9, 256, 32


class AuxiliarySettings(Settings):
    pixel_control: NonNegative = 0.0
    reward_prediction: NonNegative = 0.0
    value_replay: NonNegative = 0.0
    replay_steps: Annotated[Count, Field(le=10**7)] = 8192
    unrolls: Annotated[Count, Field(le=4096)] = 4  # Replayed with each gradient step

    @model_validator(mode="after")
    def _has_a_task(self) -> Self:
        if not (self.pixel_control or self.reward_prediction or self.value_replay):
            raise ValueError(
                "algorithm.auxiliary has no task. Give pixel_control, reward_prediction or "
                "value_replay a weight above 0."
            )
        return self

    def check(self, policy: Policy, unroll: int) -> None:
        is_one_choice = policy.actions.is_discrete and not policy.actions.is_grouped
        if self.pixel_control and not (policy.observations.is_image and is_one_choice):
            raise InputError(
                "algorithm.auxiliary.pixel_control needs Discrete actions, and observations that "
                "are one uint8 image. Set it to 0 for this env."
            )
        if self.reward_prediction and unroll < HISTORY:
            raise InputError(
                f"algorithm.auxiliary.reward_prediction needs an unroll of {HISTORY} or more."
            )


def pixel_changes(images: Tensor, frame_stack: int) -> Tensor:
    """[T, B, cells] from [T + 1, B, ...]: each cell's mean change in the newest frame, 0 to 1."""
    newest = images[:, :, -(images.shape[2] // frame_stack) :].float()
    changes = newest.diff(dim=0).abs().mean(2) / 255
    return functional.adaptive_avg_pool2d(changes, GRID).flatten(-2)


class AuxiliaryTasks(Addon):
    """The old unrolls are not saved; a resumed run soon has enough again."""

    def __init__(
        self,
        settings: AuxiliarySettings,
        algorithm: GradientSettings,
        policy: Policy,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._gamma, network = settings, algorithm.gamma, FlatModule()
        self._unrolls: deque[Batch] = deque()
        # Runs of observations, by whether a reward followed. Both kinds are drawn equally often.
        self._moments = [deque[tuple[Tensor, Tensor]](maxlen=_MOMENTS_KEPT) for _ in range(2)]
        side = GRID // 2 - 1
        network.pixel_head = self._pixel_head = nn.Sequential(
            nn.Linear(policy.width, 32 * side**2),
            nn.ReLU(),
            nn.Unflatten(1, (32, side, side)),
            nn.ConvTranspose2d(32, 1 + policy.actions.size, kernel_size=4, stride=2),
        )
        width = HISTORY * (policy.width - policy.spec.lstm_size)
        network.reward_head = self._reward_head = nn.Sequential(
            nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 3)
        )
        schedule = algorithm.model_dump(include={"lr", "lr_decay_steps", "lr_final_share"})
        super().__init__(network, policy, rng, **schedule)

    def see(self, batch: Batch) -> dict[str, Any]:
        rows, envs = batch["valid"].shape
        self._unrolls += ({k: v[:, env].clone() for k, v in batch.items()} for env in range(envs))
        while len(self._unrolls) > max(1, self._settings.replay_steps // rows):
            self._unrolls.popleft()
        if self._settings.reward_prediction:
            signs = batch.get("env_rewards", batch["rewards"])[HISTORY - 1 :].sign().long()
            is_whole = batch["valid"].unfold(0, HISTORY, 1).all(-1)
            for kept, is_kind in zip(self._moments, (signs == 0, signs != 0), strict=True):
                places = (is_whole & is_kind).nonzero().tolist()
                for i in self.rng.permutation(len(places))[:_MOMENTS_PER_STEP]:
                    t, env = places[i]
                    kept.append(
                        (batch["observations"][t : t + HISTORY, env].clone(), signs[t, env])
                    )
        return {}

    def before_step(self, step: int) -> Batch:
        chosen = self.rng.integers(len(self._unrolls), size=self._settings.unrolls)
        unrolls = [self._unrolls[i] for i in chosen]
        batch = {name: torch.stack([each[name] for each in unrolls], 1) for name in unrolls[0]}
        return {k: v for k, v in self.trainer.train(batch, step).items() if k != "grad_norm"}

    def loss(self, batch: Batch) -> tuple[None, Batch]:
        """Its backward passes reach the policy's torso as well as these heads."""
        metrics = {}
        for task in ("pixel_control", "reward_prediction", "value_replay"):
            if (weight := getattr(self._settings, task)) and (loss := getattr(self, task)(batch)):
                (weight * loss).backward()
                metrics[f"{task}_loss"] = loss
        return None, metrics

    def pixel_control(self, batch: Batch) -> Tensor:
        """n-step Q-learning of how to change each cell of the image the most."""
        policy = self.policy

        def q_values(observations: Tensor, state: Any, first: Any) -> tuple[Batch, Any]:
            features = policy.through(policy.torso, policy.inputs(observations))
            features, state = (
                policy.lstm(features, state, first) if policy.lstm else (features, state)
            )
            maps = self._pixel_head(features).flatten(2)
            q = maps[:, :1] + maps[:, 1:] - maps[:, 1:].mean(1, keepdim=True)
            return {"q": q, "value": q.amax(1)}, state

        q, best = heads_over(batch, q_values).values()
        taken = q.take_along_dim(batch["actions"][..., None, None], 2)[:, :, 0]
        images = policy.observations.split(batch["observations"])[0]
        changes = pixel_changes(images, policy.spec.frame_stack)
        flags = (
            batch[name][..., None].expand_as(changes)
            for name in ("terminated", "truncated", "valid")
        )
        outcomes = Outcomes(changes, *flags)
        targets = best[:-1].detach() + lambda_advantages(outcomes, best, _PIXEL_GAMMA, 1.0)
        return value_loss(taken, targets, outcomes.valid)

    def reward_prediction(self, batch: Batch) -> Tensor | None:
        """From three observations, whether the next reward is negative, zero or positive."""
        moments = [
            kept[i]
            for kept in filter(None, self._moments)
            for i in self.rng.integers(len(kept), size=_MOMENTS_PER_STEP // 2)
        ]
        if not moments:
            return None
        policy, (runs, signs) = self.policy, map(torch.stack, zip(*moments, strict=True))
        features = policy.torso(policy.inputs(runs.flatten(0, 1)))
        return functional.cross_entropy(
            self._reward_head(features.reshape(len(runs), -1)), signs + 1
        )

    def value_replay(self, batch: Batch) -> Tensor:
        """The values again, towards n-step returns."""
        policy = self.policy
        outputs, values = forward_over(batch, policy)
        advantages = lambda_advantages(outcomes_of(batch, policy), values, self._gamma, 1.0)
        predicted = values[:-1]
        if policy.spec.head == "q":
            predicted = outputs.gather(-1, batch["actions"][..., None])[..., 0]
        return value_loss(predicted, values[:-1].detach() + advantages, batch["valid"])
