"""A policy that chooses each action by planning through its model of the env."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from actors.networks.normalization import CLIP
from actors.networks.world_model import WorldModel
from actors.policies.base import ACTION_AND_VALUE, Heads, Policy

_ELITE_SHARE, _FIRST_STD, _LEAST_STD = 0.1, 0.7, 0.1
_NOISE_MEMORY = 0.8  # Sequences that hold a course reach further than white noise does.


class PlanningPolicy(Policy):
    """The cross-entropy method over sequences of actions, each tried in every member of the model.

    Its recurrent state is the rest of the last plan, from which the next starts. Its random
    numbers are drawn once, so that it is a plain function of observation and state.
    """

    is_one_pass = False
    action_noise: Tensor
    model_noise: Tensor

    def new_torso(self, seed: int = 0) -> tuple[nn.Sequential, int]:
        return nn.Sequential(), self.observations.shape[0]

    def add_heads(self) -> None:
        del self.action_head
        options, size = self.spec.options, self.actions.size
        members, horizon, candidates = (
            options[key] for key in ("ensemble", "horizon", "candidates")
        )
        self.model = WorldModel(members, self.width, size, self.spec.hidden)
        self.state_size, generator = horizon * size, torch.Generator().manual_seed(0)
        noise = torch.randn(
            options["iterations"], horizon, 1, candidates, size, generator=generator
        )
        for t in range(1, horizon):
            noise[:, t] = (
                _NOISE_MEMORY * noise[:, t - 1] + (1 - _NOISE_MEMORY**2) ** 0.5 * noise[:, t]
            )
        noise[:, :, :, 0] = 0  # The plan itself is a candidate.
        self.register_buffer("action_noise", noise, persistent=False)
        # All candidates meet the same chances, so that luck does not decide between them.
        noise = torch.randn(horizon, members, 1, self.width, generator=generator)
        self.register_buffer("model_noise", noise, persistent=False)

    @torch.no_grad()
    def from_inputs(
        self,
        inputs: Tensor,
        masks: Tensor | None,
        state: Tensor | None = None,
        first: Tensor | None = None,
        want: Collection[str] = ACTION_AND_VALUE,
    ) -> tuple[Heads, Tensor | None]:
        envs, size, starts = len(inputs), self.actions.size, self.normalizer(inputs)
        state = inputs.new_zeros(envs, self.state_size) if state is None else state
        means, stds = state.view(envs, -1, 1, size).transpose(0, 1), torch.tensor(_FIRST_STD)
        for noise in self.action_noise:
            plans = self.actions.vectors(means + stds * noise)  # [horizon, envs, candidates, A]
            count = max(2, round(_ELITE_SHARE * plans.shape[2]))
            best = self.worth(starts, plans).topk(count, 1).indices
            elites = plans.take_along_dim(best[None, :, :, None], 2)
            means, stds = (
                elites.mean(2, keepdim=True),
                elites.std(2, keepdim=True).clamp(min=_LEAST_STD),
            )
        plan = means[:, :, 0]
        return {"action": plan[0]}, torch.cat([plan[1:], plan[-1:]]).transpose(0, 1).flatten(1)

    def worth(self, starts: Tensor, plans: Tensor) -> Tensor:
        """The return [envs, candidates] that the members foresee, on average."""
        members, (_, envs, candidates, _) = self.model_noise.shape[1], plans.shape
        seen = starts.repeat_interleave(candidates, 0).expand(members, -1, -1)
        total, weights = seen.new_zeros(seen.shape[:2]), seen.new_ones(seen.shape[:2])
        for actions, noise in zip(plans.flatten(1, 2), self.model_noise, strict=True):
            means, log_stds, end_logits = self.model(seen, actions.expand(members, -1, -1))
            total.addcmul_(weights, means[..., -1])
            weights = weights * self.spec.options["gamma"] * (-end_logits).sigmoid()
            seen = (seen + means[..., :-1]).addcmul_(log_stds[..., :-1].exp(), noise)
            if self.normalizer.enabled:
                seen.clamp_(-CLIP, CLIP)
        return total.mean(0).view(envs, candidates)

    def _initialize(self, generator: torch.Generator) -> None:
        self.model.initialize(generator)
