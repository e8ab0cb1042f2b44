"""The policy classes, by the name of their head."""

from actors import plugins
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Policy, PolicySpec
from actors.policies.q import QPolicy
from actors.settings import Precision

# A direct policy's outputs are just its choice, so it needs nothing but the base class.
HEADS: dict[str, type[Policy]] = {"actor_critic": ActorCriticPolicy, "q": QPolicy, "direct": Policy}


def make_policy(
    spec: PolicySpec, seed: int | None = None, device: str = "cpu", precision: Precision = "float32"
) -> Policy:
    kind = HEADS.get(spec.head) or plugins.find(spec.head, "The algorithm's head", Policy, "Policy")
    return kind(spec, seed, device, precision)
