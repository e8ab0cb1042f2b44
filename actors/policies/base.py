"""The policy: normaliser, torso and heads, as actors, learner and checkpoints hold it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.networks.custom import CustomTorso
from actors.networks.flat_module import FlatModule
from actors.networks.normalization import Moments, ObservationNormalizer, RewardScale
from actors.networks.precision import torso_dtype
from actors.networks.recurrent import LSTM, Memory
from actors.networks.torsos import NETWORKS, initialize, make_torso, min_side
from actors.settings import Channels, Precision
from actors.spaces.actions import ActionCodec, ArrayT, masked
from actors.spaces.descriptions import Description, feed_alike
from actors.spaces.observations import ObservationCodec
from actors.transfers import Download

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
    critic: Literal["value", "q", "none"] = "value"  # Of an actor-critic head
    masked: bool = False
    lstm_size: int = 0
    max_pixels: int | None = None
    network_kwargs: dict[str, Any] = field(default_factory=dict)
    image_channels: Channels = "auto"

    def fits(self, other: PolicySpec) -> bool:
        """Whether weights mean the same in both. Masks are no part of them."""
        rest = replace(self, observations=other.observations, masked=other.masked)
        return rest == other and feed_alike(self.observations, other.observations)


def dueling(values: ArrayT, advantages: ArrayT) -> ArrayT:
    """Wang et al. (2016): what all actions share is learned from every step."""
    return values + advantages - advantages.sum(-1)[..., None] / advantages.shape[-1]


class Policy(FlatModule):
    """Maps encoded observations [B, ...] to action outputs [B, A] and values [B].

    Action outputs are logits, Gaussian means, Q values or, for a direct head, just the choice.
    Those of masked actions are `FORBIDDEN`. Values are in `reward_scale.unit`s.
    """

    def __init__(
        self,
        spec: PolicySpec,
        seed: int | None = None,
        device: str = "cpu",
        precision: Precision = "float32",
    ) -> None:
        """Without a seed the weights are arbitrary, for the caller to overwrite.

        `precision` is that of the torso's arithmetic. Weights, LSTM and heads are always float32.
        """
        super().__init__()
        self.spec = spec
        self.torso_dtype = torso_dtype(precision, spec.network, torch.device(device))
        is_q, is_own = spec.head == "q", spec.network not in NETWORKS
        self.actions = ActionCodec(spec.actions, joint=is_q or spec.critic == "q")
        mask_size = self.actions.size if spec.masked else 0
        codec = ObservationCodec(
            spec.observations, min_side(spec.network), mask_size, spec.image_channels
        )
        self.observations = codec
        self.normalizer = ObservationNormalizer(
            codec.shape, spec.frame_stack, spec.normalize_observations, codec.images
        )
        self.reward_scale = RewardScale()
        new_torso = partial(
            make_torso, spec.network, codec, spec.hidden, is_q and spec.layer_norm, spec.max_pixels
        )
        if is_own:
            own = CustomTorso(spec.network, spec.network_kwargs, codec, seed or 0)
            self.torso, width = nn.Sequential(own), own.width
        else:
            self.torso, width = new_torso()
        self.lstm = LSTM(width, spec.lstm_size) if spec.lstm_size else None
        self.width = width = width + spec.lstm_size
        self.action_head = nn.Linear(width, self.actions.size)
        has_critic = spec.head == "actor_critic" and spec.critic != "none"
        self.value_head = nn.Linear(width, 1) if has_critic or (is_q and spec.dueling) else None
        self.advantage_head = nn.Linear(width, self.actions.size) if spec.critic == "q" else None
        # A small network learns better if the critic cannot disturb the actor's features.
        self.value_torso = None
        if has_critic and spec.network == "mlp" and not self.lstm:
            self.value_torso, _ = new_torso()
        if spec.head == "actor_critic" and not self.actions.is_discrete:
            self.log_std = nn.Parameter(torch.full((self.actions.size,), -0.5))
        self._is_own = is_own
        if seed is not None:
            self._initialize(torch.Generator().manual_seed(seed))
        self.flatten_weights(device, channels_last=not is_own)
        self.normalizer.start_on_host()
        self.reward_scale.start_on_host()

    def _initialize(self, generator: torch.Generator) -> None:
        gains = [
            (None if self._is_own else self.torso, math.sqrt(2)),
            (self.action_head, 0.1 if self.spec.head == "q" else 0.01),
            (self.value_head, 0.1),
            (self.value_torso, math.sqrt(2)),
            (self.lstm, 1.0),
            (self.advantage_head, 0.01),
        ]
        for module, gain in gains:
            if module is not None:
                initialize(module, gain, generator)
        if self.spec.network == "mlp" and any(isinstance(m, nn.ReLU) for m in self.torso):
            # Else an observation at its mean, a constant one above all, switches every unit off.
            first = next(m for m in self.torso if isinstance(m, nn.Linear))
            nn.init.normal_(first.bias, std=0.1, generator=generator)

    def fresh_memory(self, copies: int) -> Memory | None:
        return Memory(self.flat.new_zeros(copies, 2 * self.spec.lstm_size)) if self.lstm else None

    def forward(self, observations: Tensor, memory: Memory | None = None) -> tuple[Tensor, Tensor]:
        """Without a critic or Q head there are no values: use `action_outputs`."""
        return self.from_inputs(*self.observations.split(observations), memory)

    def from_inputs(
        self, inputs: Tensor, masks: Tensor | None, memory: Memory | None
    ) -> tuple[Tensor, Tensor]:
        inputs = self.normalizer(inputs, self.torso_dtype)
        features = self._features(inputs, memory)
        outputs = self.action_head(features)
        if self.value_head is not None:
            values = self.value_head(self._value_features(inputs, features))
            if self.spec.head != "q":
                return masked(outputs, masks), values.squeeze(-1)
            outputs = dueling(values, outputs)
        outputs = masked(outputs, masks)
        return outputs, outputs.amax(-1)

    def action_outputs(self, observations: Tensor, memory: Memory | None = None) -> Tensor:
        """The first result of `forward`, without the work that only the values need."""
        if self.spec.head == "q":
            return self(observations, memory)[0]
        inputs, masks = self.observations.split(observations)
        features = self._features(self.normalizer(inputs, self.torso_dtype), memory)
        return masked(self.action_head(features), masks)

    def with_advantages(self, observations: Tensor, memory: Memory | None) -> tuple[Tensor, Tensor]:
        """For a Q critic: the logits and Q - V of each action, as [B, 2, A]; and V."""
        assert self.value_head and self.advantage_head
        inputs, masks = self.observations.split(observations)
        features = self._features(inputs := self.normalizer(inputs, self.torso_dtype), memory)
        logits = masked(self.action_head(features), masks)
        features = self._value_features(inputs, features)
        advantages = self.advantage_head(features)
        # Centred under the policy, so that V is the policy's mean of Q.
        advantages = advantages - (logits.detach().softmax(-1) * advantages).sum(-1, keepdim=True)
        return torch.stack([logits, advantages], dim=1), self.value_head(features).squeeze(-1)

    def inputs(self, observations: Tensor) -> Tensor:
        """What the torso takes."""
        return self.normalizer(self.observations.split(observations)[0])

    def features(self, observations: Tensor, memory: Memory | None) -> Tensor:
        """What the heads take: [B, width]."""
        return self._features(self.inputs(observations), memory)

    def _features(self, inputs: Tensor, memory: Memory | None) -> Tensor:
        features = self._through(self.torso, inputs)
        return self.lstm(features, memory) if self.lstm else features

    def _value_features(self, inputs: Tensor, features: Tensor) -> Tensor:
        return features if self.value_torso is None else self._through(self.value_torso, inputs)

    def _through(self, torso: nn.Module, inputs: Tensor) -> Tensor:
        if self.torso_dtype == torch.float32:
            return torso(inputs)
        with torch.autocast(inputs.device.type, self.torso_dtype):
            return torso(inputs.float() if self._is_own else inputs).float()

    def measure(self, observations: NDArray) -> Moments:
        """The moments of encoded observations, for the normaliser."""
        return self.normalizer.measure(self.observations.split_arrays(observations)[0])

    def sample(self, outputs: NDArray, rng: np.random.Generator) -> NDArray:
        if self.actions.is_discrete:
            return self.actions.greedy(outputs + rng.gumbel(size=outputs.shape))
        noise = rng.standard_normal(outputs.shape, np.float32)
        return outputs + noise * np.exp(self.log_std.numpy(force=True))

    def log_probs_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """For outputs [..., A] and the actions taken, two tensors of shape [...]."""
        if self.actions.is_discrete:
            # Torch's softmax is faster along a leading axis than along a short last one.
            log_probs = self.actions.by_axis(outputs).movedim(-1, 0).contiguous().log_softmax(0)
            taken, entropy = log_probs.gather(0, actions[None])[0], -(log_probs.exp() * log_probs)
            if self.actions.is_grouped:
                return taken.sum(-1), entropy.sum((0, -1))
            return taken, entropy.sum(0)
        log_normalizer = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        distances = ((actions - outputs) / self.log_std.exp()).square().sum(-1)
        entropy = log_normalizer + 0.5 * self.actions.size
        return -0.5 * distances - log_normalizer, entropy.expand(distances.shape)

    def published(self, weights: bool = True) -> dict[str, Tensor]:
        """What an actor needs: the scaling of inputs and rewards, and the weights."""
        return {
            "centre": self.normalizer.centre,
            "scale": self.normalizer.scale,
            "unit": self.reward_scale.unit,
            **dict(self.torso.named_buffers("torso") if self._is_own else ()),
            **({"flat": self.flat} if weights else {}),
        }

    def export(self, weights: bool = True) -> Arrays:
        """A copy of what is `published`."""
        return Download(self.published(weights)).arrays()

    def load(self, arrays: Arrays) -> None:
        """Take over what `export` gave. The policy must be on the CPU."""
        tensors = self.published()
        for name, array in arrays.items():
            tensors[name].numpy()[...] = array
