"""What the learners have in common that send out a policy's weights, and update from packets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch

from actors.networks.normalization import Moments
from actors.networks.torsos import NETWORKS
from actors.policies.base import Arrays
from actors.seeds import stream
from learner.base.actor import Payload
from learner.base.settings import OptimizerSettings, RateSettings, linear_schedule
from learner.batches import Batch
from learner.checkpoints import State
from learner.protocol import Abandoned, Metrics, Order, Packet, Setup
from learner.sources.packet_queue import Inbox
from learner.training.cuda_graph import GraphedUpdate
from learner.training.optimizer import Optimizer
from learner.training.publishing import MetricsReader, Publisher

OptimizerT = TypeVar("OptimizerT", bound=OptimizerSettings)


class PolicyLearner[RateT: RateSettings]:
    """Subclasses write `learn`."""

    def __init__(self, setup: Setup[RateT], device: str, inbox: Inbox) -> None:
        self.settings, self.inbox = setup.settings, inbox
        self.rng = stream(setup.seed)
        self.policy = setup.new_policy(int(self.rng.integers(2**63)), device)
        self.version = self.trained_steps = 0
        self.publisher, self.metrics_reader = Publisher(self.policy), MetricsReader()

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        """Update from one batch of packets, and return metrics to report."""
        raise NotImplementedError

    @property
    def lr(self) -> float:
        return self.settings.lr_at(self.trained_steps)

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        for actor in self.inbox.assign(actors, self.version):
            yield actor, Order(self.publisher.params(self.version), self.task())

    def task(self) -> Any:
        return self.trained_steps

    def receive(self, actor: int, packet: Packet) -> bool:
        self.inbox.put(actor, packet)
        return True

    def forget(self, actor: int) -> None:
        self.inbox.forget(actor)

    def take(self) -> list[Packet] | None:
        return self.inbox.take()

    def update(self) -> Metrics | None:
        packets = self.take()
        if packets is None:
            return None
        payloads: list[Payload] = [packet.payload for packet in packets]
        if returns := [p.return_moments for p in payloads if p.return_moments]:
            self.policy.reward_scale.update(reduce(Moments.merge, returns))
        metrics: dict[str, Any] = {}
        with suppress(Abandoned):  # The steps that it has made are kept.
            metrics = self.learn([payload.arrays for payload in payloads])
        # Afterwards, so that the learner saw the same inputs as the actors did.
        if seen := [p.observation_moments for p in payloads if p.observation_moments]:
            self.policy.normalizer.update(reduce(Moments.merge, seen))
        lags = [self.version - packet.version for packet in packets]
        metrics |= {"lr": self.lr, "policy_lag": np.mean(lags), "policy_lag_max": max(lags)}
        metrics["queue_depth"] = self.inbox.depth
        self.version += 1
        self.trained_steps += sum(packet.steps for packet in packets)
        return self.metrics_reader.read(metrics)

    def state_dict(self) -> State:
        return {
            "version": self.version,
            "trained_steps": self.trained_steps,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.version, self.trained_steps = state["version"], state["trained_steps"]
        self.rng.bit_generator.state = state["rng"]

    def close(self) -> None:
        """It holds nothing but memory."""


class GradientLearner(PolicyLearner[OptimizerT]):
    """Its `learn` calls `step` after each backward pass; or `descend`, which does both."""

    def __init__(self, setup: Setup[OptimizerT], device: str, inbox: Inbox) -> None:
        super().__init__(setup, device, inbox)
        policy, settings = self.policy, self.settings
        self.optimizer = Optimizer(
            policy, settings.momentum, settings.max_grad_norm, policy.torso_dtype
        )
        self.captured: GraphedUpdate | None = None
        self._should_stop, self._stepped_at = setup.should_stop, -1
        # A network of the user's own may do what a graph cannot record.
        if policy.flat.is_cuda and setup.cuda_graphs and setup.spec.network in NETWORKS:
            self.capture()

    def backward(self, batch: Batch) -> Batch:
        """Add the gradient of a batch's loss, and return metrics. `GraphedUpdate` has rules for it."""
        raise NotImplementedError

    def step(self) -> dict[str, Any]:
        return {"grad_norm": self.optimizer.step(*self._rates())}

    def descend(self, batch: Batch) -> dict[str, Any]:
        if self.captured is None:
            return self.backward(batch) | self.step()
        self.optimizer.set_rates(*self._rates())
        return self.captured(batch, self.optimizer.has_muon)

    def capture(self) -> None:
        """From now on, `descend` runs as a CUDA graph."""

        def update(batch: Batch) -> Batch:
            metrics = {name: figure.detach() for name, figure in self.backward(batch).items()}
            return metrics | {"grad_norm": self.optimizer.apply()}

        self.captured = GraphedUpdate(update, self.policy.flat.device)

    def close(self) -> None:
        self.captured = None  # Or its graphs might be collected while a later run records its own.

    def _rates(self) -> tuple[float, float]:
        """For the next step, which is not made if the run is to stop within a long update."""
        if self._stepped_at == self.version and self._should_stop():
            raise Abandoned
        settings, done, self._stepped_at = self.settings, self.trained_steps, self.version
        return self.lr, linear_schedule(settings.muon_lr, 0.0, settings.muon_decay_steps, done)

    def state_dict(self) -> State:
        return super().state_dict() | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])


class AveragingLearner(GradientLearner[OptimizerT]):
    """Its actors compute the gradients, and it applies the mean of each batch of them."""

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        for part in parts:
            gradient = torch.tensor(part["gradient"], device=self.policy.flat.device)
            self.optimizer.gradient.add_(gradient, alpha=1 / len(parts))
        names = [name for name in parts[0] if name != "gradient"]
        return {name: np.mean([part[name] for part in parts]) for name in names} | self.step()
