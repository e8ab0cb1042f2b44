"""A pull towards a slowly moving copy of the policy, which keeps self-play from going in circles.

As in R-NaD (Perolat et al. 2022), an action costs the log of how much likelier it has become. The
copy follows the policy, so the pull vanishes at an equilibrium and does not move it.
"""

from typing import Any

import torch

from actors.policies.base import ACTION, Policy
from learner.batches import Batch, recurrence
from learner.losses import masked_mean

_UPDATES = 50  # Over about so many, the magnet catches up with the policy.


class Magnet:
    def __init__(self, policy: Policy, twin: Policy, weight: float) -> None:
        """`twin` is another policy of the same spec. It is not saved, and starts as the policy."""
        self._policy, self._twin, self._weight, self._share = policy, twin, weight, 1.0

    def catch_up(self) -> None:
        self._share = 1.0

    @torch.no_grad()
    def see(self, batch: Batch) -> dict[str, Any]:
        """It changes the batch's rewards."""
        policy, twin, valid = self._policy, self._twin, batch["valid"]
        twin.flat.lerp_(policy.flat, self._share)
        for name, tensor in policy.published(weights=False).items():
            twin.published()[name].copy_(tensor)
        self._share = 1 / _UPDATES
        state, first = recurrence(batch)
        seen = batch["observations"][:-1].flatten(0, 1)
        outputs = twin(seen, state, None if first is None else first[:-1], ACTION)[0]["action"]
        earlier = twin.log_probs_and_entropy(outputs.unflatten(0, valid.shape), batch["actions"])[0]
        drift = (batch["log_probs"] - earlier).where(valid, 0.0)
        batch["rewards"] = batch["rewards"] - self._weight * policy.reward_scale.unit * drift
        return {"magnet_kl": masked_mean(drift, valid)}
