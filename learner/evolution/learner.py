"""The learner of ES and hill climbing: it draws generations, and keeps actors in step."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from actors.errors import RunError
from actors.policies.population import normalize_virtually
from actors.policies.registry import make_policy
from actors.seeds import stream
from learner.checkpoints import State
from learner.evolution.actor import Assignment, EvolutionActor, Report
from learner.evolution.generation import Generation
from learner.evolution.settings import EvolutionSettings
from learner.evolution.strategy import Results, Strategy, Trials
from learner.protocol import Algorithm, Metrics, Order, Packet, Params, Setup

_FIRST_GUESS_S = 5.0


class _OpenOrder(NamedTuple):
    generation: Generation[Any]
    part: int
    sent_at: float


class EvolutionLearner:
    def __init__(
        self,
        strategy: type[Strategy],
        setup: Setup[EvolutionSettings],
        device: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """The work is elementwise and must match the actors' bits, so it stays on the CPU."""
        self._settings, self._seed, self._clock = setup.settings, setup.seed, clock
        self.policy = make_policy(setup.spec, int(stream(setup.seed).integers(2**63)))
        self.strategy = strategy(setup.settings, setup.shared["noise"], self.policy.flat.numpy())
        self.version = self.trained_steps = 0
        self._counts = dict.fromkeys(("trials_ordered", "trials_used", "full_copies", "drifts"), 0)
        self._reference: NDArray | None = None
        self._missed: dict[int, list[Results]] = {}  # For each actor that holds a copy
        self._open_orders: dict[int, _OpenOrder] = {}
        self._generation: Generation[Any] | None = None
        self._typical_s = _FIRST_GUESS_S
        self._prepare()

    @property
    def _needs_reference(self) -> bool:
        return self._reference is None and self._settings.reference_size > 0

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        for actor in actors:
            if actor in self._open_orders:
                continue
            if self._generation is None:
                parts = 1 if self._needs_reference else min(len(actors), len(self._trials.seeds))
                self._generation = Generation(parts, self._typical_s, self._clock)
            if (part := self._generation.issue()) is None:
                return
            self._open_orders[actor] = _OpenOrder(self._generation, part, self._clock())
            trials = self._trials.select(np.s_[part :: self._generation.parts])
            yield actor, self._order(actor, trials)

    def _order(self, actor: int, trials: Trials) -> Order:
        if self._needs_reference:
            return Order()
        self._counts["trials_ordered"] += len(trials.seeds)
        self._counts["full_copies"] += actor not in self._missed
        params = None if actor in self._missed else self._params
        missed, self._missed[actor] = self._missed.get(actor, []), []
        scaling = self.policy.export(weights=False)
        return Order(params, Assignment(missed, self._checksum, scaling, trials))

    def receive(self, actor: int, packet: Packet) -> bool:
        if packet.payload is None:
            self._counts["drifts"] += 1
            self.forget(actor)
            self._prepare()  # A pool would not send the same object to the actor again.
            return False
        if isinstance(packet.payload, Report) and not np.isfinite(packet.payload.returns).all():
            raise RunError(
                f"Actor {actor} reported a return that is not finite. Check the env's rewards."
            )
        generation, part, sent_at = self._open_orders.pop(actor)
        return generation.answer(part, packet.payload, self._clock() - sent_at)

    def forget(self, actor: int) -> None:
        self._missed.pop(actor, None)
        if order := self._open_orders.pop(actor, None):
            order.generation.give_back(order.part)

    def update(self) -> Metrics | None:
        generation = self._generation
        if generation is None or not generation.is_complete:
            return None
        self._generation = None
        if self._needs_reference:
            self._reference = generation.answers[0].copy()
            if self.policy.normalizer.enabled:
                self.policy.normalizer.update(self.policy.measure(self._reference))
            self._prepare()
            return None

        self._typical_s, trials = generation.typical_s, self._trials
        returns, lengths = np.empty((2, len(trials.seeds)))
        reports: list[Report] = [generation.answers[part] for part in range(generation.parts)]
        for part, report in enumerate(reports):
            returns[part :: generation.parts] = report.returns
            lengths[part :: generation.parts] = report.lengths
        results = Results(trials.offsets, returns - self._settings.survival_bonus * lengths)
        self.strategy.apply(results)
        for missed in self._missed.values():
            missed.append(results)
        for report in reports:
            if report.moments:
                self.policy.normalizer.update(report.moments)
        self.trained_steps += int(lengths.sum())
        self.version += 1
        self._counts["trials_used"] += len(returns)
        self._prepare()
        counts, members = self._counts, returns[trials.signs != 0]
        return {
            "member_return_mean": float(members.mean()),
            "member_return_max": float(members.max()),
            "weight_norm": float(torch.from_numpy(self.strategy.state["weights"]).norm()),
            "dropped_share": 1 - counts["trials_used"] / counts["trials_ordered"],
            "full_copies": counts["full_copies"],
            "drifts": counts["drifts"],
        }

    def _prepare(self) -> None:
        """Derive the centre's policy and the next generation from the strategy as it stands."""
        arrays = self.strategy.state
        self.policy.load({"flat": arrays["weights"]})
        if self._reference is not None:
            normalize_virtually(self.policy, self._reference)
            arrays = arrays | {"reference": self._reference}
        self._params, self._checksum = Params(self.version, arrays), self.strategy.checksum()
        self._trials = self.strategy.draw(stream(self._seed, 1, self.version))

    def state_dict(self) -> State:
        return {
            "version": self.version,
            "trained_steps": self.trained_steps,
            "counts": self._counts,
            "arrays": {name: torch.tensor(array) for name, array in self._params.arrays.items()},
        }

    def load_state_dict(self, state: State) -> None:
        self.version, self.trained_steps = state["version"], state["trained_steps"]
        self._counts = dict(state["counts"])
        self.strategy.state = {name: tensor.numpy() for name, tensor in state["arrays"].items()}
        self._reference = self.strategy.state.pop("reference", None)
        self._prepare()

    def close(self) -> None:
        """It holds nothing but memory."""


def evolving(settings: type[EvolutionSettings], strategy: type[Strategy]) -> Algorithm:
    return Algorithm(
        settings, partial(EvolutionActor, strategy), partial(EvolutionLearner, strategy)
    )
