"""What the algorithms have in common whose learner trains on batches of unrolls."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from actors.policies.base import Arrays, Policy, PolicySpec
from actors.settings import Count, Whole
from learner.addons.addon import Addon
from learner.addons.auxiliary import AuxiliarySettings, AuxiliaryTasks
from learner.addons.curiosity import Curiosity, CuriositySettings
from learner.addons.transfer import TransferSettings
from learner.base.learner import GradientLearner
from learner.base.settings import GradientSettings
from learner.batches import Batch, minibatches, to_batch
from learner.checkpoints import State
from learner.protocol import Plan, Setup
from learner.sources.packet_queue import Inbox
from learner.training.publishing import Publisher

_MOST_AVERAGED_SHARE = 0.05  # Of a run so far: a young policy changes too fast for more.


class UnrollSettings(GradientSettings):
    batch_steps: Count = 2048
    max_lag: Whole | None = 0
    average_steps: Count | None = None
    curiosity: CuriositySettings | None = None
    auxiliary: AuxiliarySettings | None = None
    transfer: TransferSettings | None = None

    def plan(self, spec: PolicySpec) -> Plan:
        if self.auxiliary:
            self.auxiliary.check(Policy(spec), self.unroll)
        copies = math.ceil(self.batch_steps / self.unroll)
        learner: Any = "takes_turns" if self.max_lag == 0 else "overlaps"
        return Plan(copies, True, learner, unroll=self.unroll)

    def initial_weights(self, spec: PolicySpec) -> State:
        return self.transfer.weights_for(spec) if self.transfer else {}


SettingsT = TypeVar("SettingsT", bound=UnrollSettings)


class UnrollLearner(GradientLearner[SettingsT]):
    """Subclasses write `learn_from` or `backward`. A batch is `batch_steps`, in whole packets."""

    def __init__(self, setup: Setup[SettingsT], device: str) -> None:
        settings = setup.settings
        packets = math.ceil(settings.batch_steps / (settings.unroll * setup.copies))
        super().__init__(setup, device, Inbox(packets, settings.max_lag))
        self.publisher = Publisher(self.policy, may_lag=settings.max_lag is None)
        self.addons: dict[str, Addon] = {}
        if settings.curiosity:
            self.addons["curiosity"] = Curiosity(settings.curiosity, self.policy, self.rng)
        if tasks := settings.auxiliary:
            self.addons["auxiliary"] = AuxiliaryTasks(tasks, self.policy, settings.gamma, self.rng)
        if self.addons:
            self.captured = None  # They draw samples on the host, within a step.
        if settings.transfer and settings.transfer.freeze_torso:
            self.policy.torso.requires_grad_(False)
            self.policy.normalizer.is_frozen = True

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        batch, metrics = to_batch(parts, self.policy.flat.device), dict[str, Any]()
        for addon in self.addons.values():
            metrics |= addon.see(batch)
        metrics |= self.learn_from(batch)
        self._update_average(batch["valid"].numel())
        return metrics

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        return self.descend(batch)

    def descend_in_parts(
        self, batch: Batch, steps: Batch, size: int, epochs: int
    ) -> dict[str, Any]:
        """Pass over a batch in minibatches, which also have `steps`. The metrics are the last's."""
        common = {name: batch[name] for name in ("actions", "valid", "memory") if name in batch}
        steps, metrics = steps | common | {"observations": batch["observations"][:-1]}, {}
        for part in minibatches(steps, size, epochs, self.rng, keep_invalid=bool(self.captured)):
            metrics = self.descend(part)
        return metrics

    def step(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for addon in self.addons.values():
            metrics |= addon.before_step(self.lr)
        return metrics | super().step()

    def _update_average(self, steps: int) -> None:
        policy = self.policy
        span = min(self.settings.average_steps or 0, _MOST_AVERAGED_SHARE * self.trained_steps)
        if span <= steps:
            policy.average = None
        elif policy.average is None:
            policy.average = policy.flat.clone()
        else:
            policy.average.lerp_(policy.flat, steps / span)

    def state_dict(self) -> State:
        state = super().state_dict() | {name: addon.save() for name, addon in self.addons.items()}
        return state if self.policy.average is None else state | {"newest": self.policy.flat}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if "newest" in state:  # Then what the policy has just loaded is its average.
            self.policy.average = self.policy.flat.clone()
            self.policy.flat.copy_(state["newest"])
        for name in self.addons.keys() & state.keys():  # One may be switched on at a resume.
            self.addons[name].restore(state[name])
