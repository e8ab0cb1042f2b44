"""The policy: normaliser, torso and heads, as actors, learner and checkpoints hold it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.moments import ObservationNormalizer, RewardScale
from actors.networks import initialize, make_torso
from actors.spaces import ActionCodec, Description, ObservationCodec

Head = Literal["actor_critic", "q", "direct"]
Arrays = dict[str, NDArray]


@dataclass(frozen=True)
class PolicySpec:
    """All that it takes to rebuild a policy, as plain data."""

    observations: Description
    actions: Description
    frame_stack: int
    network: str
    hidden: list[int]
    normalize_observations: bool
    head: Head
    dueling: bool = True  # These two concern only Q heads.
    layer_norm: bool = True


class Policy(nn.Module):
    """Maps encoded observations [B, ...] to action outputs [B, A] and values [B].

    Action outputs are logits, Gaussian means, Q values or, for a direct head, just the choice.
    Values are in `reward_scale.unit`s.
    All weights are views of the one vector `flat`, so that copying them, clipping their
    gradient or stepping an optimiser is one operation.
    """

    def __init__(self, spec: PolicySpec, seed: int | None = None, device: str = "cpu") -> None:
        """Without a seed the weights are arbitrary, for the caller to overwrite."""
        super().__init__()
        self.spec = spec
        self.observations = ObservationCodec(spec.observations)
        self.actions = ActionCodec(spec.actions)
        shape, is_q = self.observations.shape, spec.head == "q"
        self.normalizer = ObservationNormalizer(
            shape, spec.frame_stack, spec.normalize_observations
        )
        self.reward_scale = RewardScale()
        self.torso, width = make_torso(spec.network, shape, spec.hidden, is_q and spec.layer_norm)
        self.action_head = nn.Linear(width, self.actions.size)
        has_value = spec.head == "actor_critic" or (is_q and spec.dueling)
        self.value_head = nn.Linear(width, 1) if has_value else None
        # A small network learns better if the critic cannot disturb the actor's features.
        self.value_torso = None
        if spec.head == "actor_critic" and spec.network == "mlp":
            self.value_torso, _ = make_torso(spec.network, shape, spec.hidden, layer_norm=False)
        if spec.head == "actor_critic" and not self.actions.is_discrete:
            self.log_std = nn.Parameter(torch.full((self.actions.size,), -0.5))
        if seed is not None:
            self._initialize(torch.Generator().manual_seed(seed))
        self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.flat = self._flatten_weights(device)

    def _initialize(self, generator: torch.Generator) -> None:
        is_q = self.spec.head == "q"
        initialize(self.torso, math.sqrt(2), generator)
        initialize(self.action_head, 0.1 if is_q else 0.01, generator)
        if self.value_head is not None:
            initialize(self.value_head, 0.1, generator)
        if self.value_torso is not None:
            initialize(self.value_torso, math.sqrt(2), generator)

    def _flatten_weights(self, device: str) -> Tensor:
        flat = torch.empty(sum(weight.numel() for weight in self.parameters()), device=device)
        for weight, view in zip(self.parameters(), self.views_of(flat), strict=True):
            weight.data = view.copy_(weight.data)
        return flat

    def views_of(self, flat: Tensor) -> list[Tensor]:
        """Cut [..., len(self.flat)] into one view per weight, in the order of `parameters()`."""
        weights = list(self.parameters())
        parts = flat.split([weight.numel() for weight in weights], dim=-1)
        return [
            part.unflatten(-1, weight.movedim(1, -1).shape).movedim(-1, -3)
            if weight.ndim == 4  # Convolutions keep their input channels last.
            else part.unflatten(-1, weight.shape)
            for weight, part in zip(weights, parts, strict=True)
        ]

    def gradient_buffer(self) -> Tensor:
        """A vector laid out like `flat`, into which backward passes add from now on."""
        gradient = torch.zeros_like(self.flat)
        for weight, view in zip(self.parameters(), self.views_of(gradient), strict=True):
            weight.grad = view
        return gradient

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """A direct policy has no values: use `action_outputs`."""
        inputs = self.normalizer(observations)
        features = self.torso(inputs)
        outputs = self.action_head(features)
        if self.value_head is None:
            return outputs, outputs.amax(-1)
        if self.value_torso is not None:
            features = self.value_torso(inputs)
        values = self.value_head(features)
        if self.spec.head == "q":
            # Dueling (Wang et al. 2016): what all actions share is learned from every step.
            outputs = values + outputs - outputs.mean(-1, keepdim=True)
            return outputs, outputs.amax(-1)
        return outputs, values.squeeze(-1)

    def action_outputs(self, observations: Tensor) -> Tensor:
        """The first result of `forward`, without the work that only the values need."""
        if self.spec.head == "q":
            return self(observations)[0]
        return self.action_head(self.torso(self.normalizer(observations)))

    def greedy(self, outputs: NDArray) -> NDArray:
        return outputs.argmax(-1) if self.actions.is_discrete else outputs

    def sample(self, outputs: NDArray, rng: np.random.Generator) -> NDArray:
        if self.actions.is_discrete:
            return (outputs + rng.gumbel(size=outputs.shape)).argmax(-1)
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + noise * np.exp(self.log_std.numpy(force=True))

    def log_probs_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """For outputs [..., A] and the actions taken, two tensors of shape [...]."""
        if self.actions.is_discrete:
            # Torch's softmax is faster along a leading axis than along a short last one.
            log_probs = outputs.movedim(-1, 0).contiguous().log_softmax(0)
            return log_probs.gather(0, actions[None])[0], -(log_probs.exp() * log_probs).sum(0)
        log_normalizer = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        distances = ((actions - outputs) / self.log_std.exp()).square().sum(-1)
        entropy = log_normalizer + 0.5 * self.actions.size
        return -0.5 * distances - log_normalizer, entropy.expand(distances.shape)

    def _scaling(self) -> dict[str, Tensor]:
        normalizer = self.normalizer
        return {
            "centre": normalizer.centre,
            "scale": normalizer.scale,
            "unit": self.reward_scale.unit,
        }

    def export(self, weights: bool = True) -> Arrays:
        """A copy of what an actor needs: the scaling of inputs and rewards, and the weights."""
        tensors = self._scaling() | ({"flat": self.flat} if weights else {})
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}

    def load(self, arrays: Arrays) -> None:
        """Take over what `export` gave. The policy must be on the CPU."""
        tensors = self._scaling() | {"flat": self.flat}
        for name, array in arrays.items():
            tensors[name].numpy()[...] = array
