"""The policy classes, by the name of their head."""

from actors import plugins
from actors.policies.actor_critic import ActorCriticPolicy
from actors.policies.base import Policy, PolicySpec
from actors.policies.boxes import BoxesPolicy
from actors.policies.central_critic import CentralCriticPolicy
from actors.policies.continuous import DeterministicPolicy, SquashedGaussianPolicy
from actors.policies.muzero import MuZeroPolicy
from actors.policies.options import OptionPolicy
from actors.policies.planning import PlanningPolicy
from actors.policies.q import DistributionalQPolicy, QPolicy, RescaledQPolicy
from actors.policies.searching import AlphaZeroPolicy, ValuePolicy
from actors.policies.team import TeamPolicy
from actors.settings import Precision

# Those whose `numpy_action` gives what their `heads` do
NUMPY_HEADS: dict[str, type[Policy]] = {
    "actor_critic": ActorCriticPolicy,
    "central_critic": CentralCriticPolicy,
    "q": QPolicy,
    "direct": Policy,  # Its outputs are just its choice, so it needs nothing but the base class.
    "deterministic": DeterministicPolicy,
    "squashed_gaussian": SquashedGaussianPolicy,
}
HEADS = NUMPY_HEADS | {
    "options": OptionPolicy,
    "planning": PlanningPolicy,
    "rescaled_q": RescaledQPolicy,
    "distributional_q": DistributionalQPolicy,
    "alphazero": AlphaZeroPolicy,
    "muzero": MuZeroPolicy,
    "game_values": ValuePolicy,
    "boxes": BoxesPolicy,
    "team": TeamPolicy,
}


def make_policy(
    spec: PolicySpec, seed: int | None = None, device: str = "cpu", precision: Precision = "float32"
) -> Policy:
    kind = HEADS.get(spec.head) or plugins.find(spec.head, "The algorithm's head", Policy, "Policy")
    return kind(spec, seed, device, precision)
