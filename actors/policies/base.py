"""The policy, as actors, learner and checkpoints hold it. It has only what acting needs."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.agent import Arrays
from actors.networks import distributions
from actors.networks.custom import CustomTorso
from actors.networks.flat_module import FlatModule
from actors.networks.normalization import Moments, ObservationNormalizer, RewardScale
from actors.networks.precision import computed_in, torso_dtype
from actors.networks.recurrent import LSTM
from actors.networks.torsos import NETWORKS, initialize, make_torso, min_side
from actors.settings import LOG_STD_INIT, Activation, Channels, Precision
from actors.spaces.actions import ActionCodec, masked
from actors.spaces.codecs import Codecs
from actors.spaces.descriptions import Description, feed_alike
from actors.spaces.observations import ObservationCodec
from actors.transfers import Download

type Heads = dict[str, Tensor]
ACTION, ACTION_AND_VALUE = ("action",), ("action", "value")


@dataclass(frozen=True)
class PolicySpec:
    """All that it takes to rebuild a policy, as plain data."""

    observations: Description
    actions: Description
    frame_stack: int
    network: str
    hidden: list[int]
    normalize_observations: bool
    head: str  # One of the registry's, or the user's own subclass as module:Name
    dueling: bool = True  # These two concern only Q values.
    layer_norm: bool = True
    critic: Literal["value", "q", "none"] = "value"  # Of an actor-critic head
    masked: bool = False
    lstm_size: int = 0
    max_pixels: int | None = None
    network_kwargs: dict[str, Any] = field(default_factory=dict)
    image_channels: Channels = "auto"
    activation: Activation = "auto"
    log_std_init: float = LOG_STD_INIT
    takes_parts: bool = False  # Whether the user's network gets an observation's parts by key
    options: dict[str, Any] = field(default_factory=dict)  # For any other head
    game: dict[str, Any] = field(default_factory=dict)  # Some of its GameFacts
    # How it searches when it plays. The weights do not depend on that.
    search: dict[str, Any] = field(default_factory=dict, compare=False)

    def observation_codec(self, mask_size: int = 0) -> ObservationCodec:
        side = min_side(self.network, self.takes_parts)
        return ObservationCodec(self.observations, side, mask_size, self.image_channels)

    def fits(self, other: PolicySpec) -> bool:
        """Whether weights mean the same in both. Masks are no part of them."""
        rest = replace(self, observations=other.observations, masked=other.masked)
        return rest == other and feed_alike(self.observations, other.observations)


class Policy(FlatModule):
    """Normaliser, reward scale, torso, LSTM and an action head. Subclasses add other heads.

    Of its `heads`, "action" [B, A] holds logits, Gaussian means or Q values, with `FORBIDDEN` for
    masked actions. A "value" [B] is in units of `reward_scale.unit`.
    """

    # The gain of each part's orthogonal weights, in the order in which they are drawn
    gains: ClassVar = {"torso": math.sqrt(2), "action_head": 0.01, "value_head": 0.1}
    gains |= {"value_torso": math.sqrt(2), "lstm": 1.0, "advantage_head": 0.01}
    has_joint_actions = has_layer_norm = has_value = is_stochastic = is_wide_mlp = False
    outputs_per_action, is_one_pass = 1, True  # The latter says whether it can be exported.
    usual_activation: Activation = "auto"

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
        self.spec, self._is_custom = spec, spec.network not in NETWORKS
        self.torso_dtype = torso_dtype(
            precision, spec.network, torch.device(device), self.is_wide_mlp
        )
        self.actions = ActionCodec(spec.actions, self.has_joint_actions)
        self.observations = codec = spec.observation_codec(self.actions.size * spec.masked)
        self.codecs = Codecs(codec, self.actions)
        self.normalizer = ObservationNormalizer(
            codec.shape, spec.frame_stack, spec.normalize_observations, codec.images
        )
        self.reward_scale = RewardScale()
        self.torso, width = self.new_torso(seed or 0)
        self.lstm = LSTM(width, spec.lstm_size) if spec.lstm_size else None
        self.width, self.state_size = width + spec.lstm_size, 2 * spec.lstm_size
        # Stored optimiser states are bare vectors, in the order in which parts are added.
        self.action_head = nn.Linear(self.width, self.outputs_per_action * self.actions.size)
        self.add_heads()
        if seed is not None:
            self._initialize(torch.Generator().manual_seed(seed))
        self.flatten_weights(device, channels_last=not self._is_custom)
        self.normalizer.start_on_host()
        self.reward_scale.start_on_host()

    def add_heads(self) -> None:
        """Add any further layers, which take `width` features."""

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        """At least the outputs that are wanted, as far as this policy has them."""
        return {"action": masked(self.action_head(features), masks)}

    def numpy_action(self, lift: Callable[[nn.Module], Any]) -> Callable[[NDArray], NDArray]:
        """From features to "action" outputs, given a function that turns a layer into NumPy."""
        return lift(self.action_head)

    def forward(
        self,
        observations: Tensor,
        state: Tensor | None = None,
        first: Tensor | None = None,
        want: Collection[str] = ACTION_AND_VALUE,
    ) -> tuple[Heads, Tensor | None]:
        """The heads for encoded observations, and the recurrent state [B, state_size] after them.

        With a state, the observations may be T rows of B, and `first` marks episodes' starts.
        """
        return self.from_inputs(*self.observations.split(observations), state, first, want)

    def from_inputs(
        self,
        inputs: Tensor,
        masks: Tensor | None,
        state: Tensor | None = None,
        first: Tensor | None = None,
        want: Collection[str] = ACTION_AND_VALUE,
    ) -> tuple[Heads, Tensor | None]:
        features = self.through(self.torso, inputs := self.normalizer(inputs, self.torso_dtype))
        if self.lstm:
            features, state = self.lstm(features, state, first)
        return self.heads(inputs, features, masks, want), state

    def inputs(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """What the torso takes."""
        return self.normalizer(self.observations.split(observations)[0], dtype)

    def new_torso(self, seed: int = 0) -> tuple[nn.Sequential, int]:
        spec, codec = self.spec, self.observations
        if self._is_custom:
            custom = CustomTorso(spec.network, spec.network_kwargs, codec, seed, spec.takes_parts)
            return nn.Sequential(custom), custom.width
        activation = self.usual_activation if spec.activation == "auto" else spec.activation
        return make_torso(
            spec.network, codec, spec.hidden, self.has_layer_norm, spec.max_pixels, activation
        )

    def through(self, torso: nn.Module, inputs: Tensor) -> Tensor:
        return computed_in(self.torso_dtype, torso, inputs.float() if self._is_custom else inputs)

    def greedy(self, outputs: NDArray) -> NDArray:
        """The best actions for "action" outputs."""
        return self.actions.greedy(outputs)

    def sample(self, outputs: NDArray, rng: np.random.Generator) -> NDArray:
        """Actions for "action" outputs. Unless the policy is stochastic, they are the best."""
        return self.greedy(outputs)

    def log_probs_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """For outputs [..., A] and the actions taken, two tensors of shape [...]."""
        return distributions.categorical(outputs, actions, self.actions)

    def measure(self, observations: NDArray) -> Moments:
        """The moments of encoded observations, for the normaliser."""
        return self.normalizer.measure(self.observations.split_arrays(observations)[0])

    def published(self, weights: bool = True) -> dict[str, Tensor]:
        """What an actor needs: the scaling of inputs and rewards, and the weights."""
        return {
            "centre": self.normalizer.centre,
            "scale": self.normalizer.scale,
            "unit": self.reward_scale.unit,
            **dict(self.torso.named_buffers("torso") if self._is_custom else ()),
            **({"flat": self.flat} if weights else {}),
        }

    def export(self, weights: bool = True) -> Arrays:
        """A copy of what is `published`."""
        return Download(self.published(weights)).arrays()

    def load(self, arrays: Arrays) -> None:
        """Take over what `export` gave."""
        tensors = self.published()
        for name, array in arrays.items():
            if (tensor := tensors[name]).is_cpu:
                tensor.numpy()[...] = array
            else:
                tensor.copy_(torch.tensor(array))

    def on_device(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self.flat.device)

    def _initialize(self, generator: torch.Generator) -> None:
        for name, gain in self.gains.items():
            if (part := getattr(self, name, None)) and not (self._is_custom and name == "torso"):
                initialize(part, gain, generator)
        torsos = self.torso, getattr(self, "value_torso", None) or nn.Sequential()
        for torso in torsos if self.spec.network == "mlp" else ():
            if any(isinstance(m, nn.ReLU | nn.LayerNorm) for m in torso):
                # Else an observation at its mean, above all a constant, switches every unit off.
                first = next(m for m in torso if isinstance(m, nn.Linear))
                nn.init.normal_(first.bias, std=0.1, generator=generator)
