"""An actor-critic whose critic also sees the env's state, as in MAPPO (Yu et al. 2022)."""

from dataclasses import replace

import torch
from torch import nn

from actors.networks.torsos import Select, make_torso
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import PolicySpec
from actors.spaces.codecs import Codecs


def with_central_critic(spec: PolicySpec, state_size: int) -> PolicySpec:
    state = {"kind": "array", "shape": [state_size], "dtype": "float32"}
    both = {"kind": "parts", "parts": [["own", spec.observations], ["state", state]]}
    return replace(spec, observations=both, head="central_critic")


class CentralCriticPolicy(ActorCriticPolicy):
    """Its inputs are the agent's own features and then the state, which the actor leaves out."""

    @property
    def own_spec(self) -> PolicySpec:
        own = self.spec.observations["parts"][0][1]
        return replace(self.spec, observations=own, head="actor_critic", critic="none")

    @property
    def own_codecs(self) -> Codecs:
        return Codecs(self.own_spec.observation_codec(self.observations.mask_size), self.actions)

    def new_torso(self, seed: int = 0) -> tuple[nn.Sequential, int]:
        spec, own = self.spec, self.own_codecs.observations
        layers, width = make_torso("mlp", own, spec.hidden, False, None, spec.activation)
        return nn.Sequential(Select(slice(own.shape[0]), own.shape), *layers), width

    def add_heads(self) -> None:
        super().add_heads()
        self.value_torso, width = super().new_torso()
        self.value_head = nn.Linear(width, 1)

    def without_critic(self) -> ActorCriticPolicy:
        """The part that acts, which needs only the agent's own observation."""
        with torch.random.fork_rng(devices=[]):  # Building layers would draw from the caller's.
            actor, weights = ActorCriticPolicy(self.own_spec), self.state_dict()
        weights |= nn.Sequential(*list(self.torso)[1:]).state_dict(prefix="torso.")
        for name in ("mean", "variance", "centre", "scale"):
            key = f"normalizer.{name}"
            weights[key] = weights[key][..., : actor.observations.shape[0]]
        actor.load_state_dict({name: weights[name] for name in actor.state_dict()})
        return actor
