"""The learner that every algorithm subclasses which learns from batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actors.agent import Arrays
from actors.networks.flat_module import FlatModule
from actors.networks.torsos import NETWORKS
from actors.seeds import stream
from learner.addons.addon import Addon
from learner.addons.auxiliary import AuxiliaryTasks
from learner.addons.curiosity import Curiosity
from learner.addons.magnet import Magnet
from learner.base.settings import UnrollSettings
from learner.batches import Batch, minibatches
from learner.checkpoints import State
from learner.group import current_group
from learner.protocol import Abandoned, Metrics, Order, Packet, Setup
from learner.sources.packet_queue import PacketQueue
from learner.sources.protocol import BatchSource
from learner.training.publishing import MetricsReader, Publisher
from learner.training.trainer import Trainer

_MOST_AVERAGED_SHARE = 0.05  # Of a run so far: a young policy changes too fast for more.
_CIRCLING_SHARE = 0.2  # The same in self-play, whose policy circles its equilibrium


class BatchLearner[S]:
    """An algorithm writes `loss`, and `learn_from` if an update is more than one gradient step.

    Any further `trainers` and `networks` that it adds are saved and restored by their names.
    """

    def __init__(self, setup: Setup[Any], device: str) -> None:
        self.settings: S = setup.settings
        self.rng, self.version, self._stepped_at = stream(setup.seed), 0, -1
        self.policy = policy = setup.new_policy(int(self.rng.integers(2**63)), device)
        self.networks: dict[str, FlatModule] = {}
        self.addons: dict[str, Addon] = {}
        self._should_stop = setup.should_stop
        self._average_steps = getattr(setup.settings, "average_steps", None) or 0
        # Whether each of a batch's rows is one step of an env, as the average of the weights counts
        self._has_env_rows = bool(self._average_steps) and not (setup.source.seats or setup.replay)
        if isinstance(setup.settings, UnrollSettings):
            self._switch_on_addons(setup.settings)
        self.addons = self.make_addons(setup) | self.addons
        pull = getattr(setup.settings, "magnet_weight", 0)
        self._magnet = [Magnet(policy, setup.new_policy(device=device), pull)] if pull else []
        if (transfer := getattr(setup.settings, "transfer", None)) and transfer.freeze_torso:
            policy.torso.requires_grad_(False)
            policy.normalizer.is_frozen = True
        # Add-ons draw samples on the host, and a user's network may do what no graph can record.
        is_recordable = setup.spec.network in NETWORKS and not self.addons
        graphs = policy.flat.is_cuda and setup.cuda_graphs and is_recordable
        self.trainers = self.make_trainers(graphs)
        self.source = self.make_source(setup)
        self.publisher = Publisher(policy, self.source.publish_every, self.source.may_lag)
        self._metrics_reader = MetricsReader()
        self._batch: Batch | None = None  # Of the update under way

    def make_addons(self, setup: Setup[Any]) -> dict[str, Addon]:
        """Any that the algorithm always has. They see a batch before those of its settings."""
        return {}

    def make_trainers(self, graphs: bool) -> dict[str, Trainer]:
        trainer = Trainer(self.policy, self.settings, self.loss, graphs)  # type: ignore[arg-type]
        trainer.before_step += [addon.before_step for addon in self.addons.values()]
        return {"policy": trainer}

    def make_source(self, setup: Setup[Any]) -> BatchSource:
        """By default a batch is `batch_steps` of unrolls, in whole packets."""
        packets = math.ceil(setup.settings.batch_steps / (setup.settings.unroll * setup.copies))
        return PacketQueue(self.policy, packets, setup.settings.max_lag, envs=setup.copies)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        """Make one update, and return its metrics."""
        return self.train(batch)

    def loss(self, batch: Batch) -> tuple[Tensor | None, Batch]:
        """The loss and metrics. On a GPU it is recorded once, so it may read no tensor's value."""
        return None, self.backward(batch)

    def backward(self, batch: Batch) -> Batch:
        """In place of `loss`: run the backward pass, and return metrics."""
        raise NotImplementedError(f"{type(self).__name__} needs a loss or a learn_from.")

    def train(self, batch: Batch, trainer: str = "policy") -> dict[str, Any]:
        """One gradient step on `loss`."""
        return self.trainers[trainer].train(batch, self._begin_step())

    def step(self) -> dict[str, Any]:
        """Apply the gradient that backward passes have left in the policy."""
        return self.trainers["policy"].apply(self._begin_step(), self._batch)

    def train_in_minibatches(
        self,
        batch: Batch,
        steps: Batch,
        size: int,
        epochs: int,
        until: Callable[[dict[str, Any]], Any] | None = None,
    ) -> dict[str, Any]:
        """Pass over unrolls in minibatches, which also have `steps`. The metrics are the last's.

        It ends early after a gradient step for whose metrics `until` is true.
        """
        steps = steps | {key: batch[key][:-1] for key in ("observations", "first") if key in batch}
        steps |= {name: batch[name] for name in ("actions", "valid", "state") if name in batch}
        metrics, is_graphed = {}, current_group().all(self.trainers["policy"].backward.is_on)
        parts = minibatches(steps, size, epochs, self.rng, keep_invalid=is_graphed)
        for count, part in enumerate(parts, 1):
            metrics = self.train(part) | ({"minibatches": count} if until else {})
            if until and until(metrics):
                break
        return metrics

    def apply_gradients(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        """Apply the mean "gradient" of some actors, and return the means of their other arrays."""
        total = self.trainers["policy"].optimizer.gradient
        for part in parts:
            total.add_(torch.tensor(part["gradient"], device=total.device), alpha=1 / len(parts))
        for weight in self.policy.torso.parameters():
            if not weight.requires_grad and weight.grad is not None:
                weight.grad.zero_()  # The actors know nothing of a frozen torso.
        names = parts[0].keys() - {"gradient"}
        return {key: np.mean([part[key] for part in parts]) for key in sorted(names)} | self.step()

    @property
    def trained_steps(self) -> int:
        return self.source.steps

    @property
    def lr(self) -> float:
        return self.settings.lr_at(self.trained_steps)  # type: ignore[attr-defined]

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        for actor, task in self.source.assign(actors, self.version):
            yield actor, Order(self.publisher.params(self.version), task)

    def receive(self, actor: int, packet: Packet) -> bool:
        self.source.receive(actor, packet)
        return True

    def forget(self, actor: int) -> None:
        self.source.forget(actor)

    def update(self) -> Metrics | None:
        if (batch := self._next_batch()) is None:
            return None
        self._batch = batch
        metrics: dict[str, Any] = {"lr": self.lr}
        with suppress(Abandoned):  # The gradient steps that it has made are kept.
            for addon in self.addons.values():
                metrics |= addon.see(batch)
            for magnet in self._magnet:
                metrics |= magnet.see(batch)
            metrics |= self.learn_from(batch)
        self.version, self._batch, steps_before = self.version + 1, None, self.trained_steps
        metrics = self.source.done(metrics)
        steps = batch["valid"].numel() if self._has_env_rows else self.trained_steps - steps_before
        self._update_average(steps_before, max(0, steps))
        return self._metrics_reader.read(metrics)

    def forget_earlier_weights(self) -> None:
        """Call it when the policy's have been replaced."""
        self.policy.average = None
        for trainer in self.trainers.values():
            for moment in trainer.optimizer.state_dict().values():
                moment.zero_()
        for magnet in self._magnet:
            magnet.catch_up()

    def drop_gradients(self) -> None:
        """Those of a gradient step that was cut short."""
        for trainer in (*self.trainers.values(), *(each.trainer for each in self.addons.values())):
            trainer.optimizer.gradient.zero_()

    def state_dict(self) -> State:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        state |= {} if self.policy.average is None else {"newest": self.policy.flat}
        counters = {"version": self.version, "trained_steps": self.trained_steps}
        return state | counters | self.source.state_dict() | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self.version, self.source.steps = state["version"], state["trained_steps"]
        self.rng.bit_generator.state = state["rng"]
        self.source.load_state_dict(state)
        for name, part in self._parts().items():
            if name in state or name not in self.addons:  # One may be switched on at a resume.
                part.load_state_dict(state[name])
        if "newest" in state:  # Then what the policy has just loaded is its average.
            self.policy.average = self.policy.flat.clone()
            self.policy.flat.copy_(state["newest"])

    def close(self) -> None:
        for trainer in self.trainers.values():
            trainer.use_graphs(False)  # Or they might be collected while a later run records.
        self.source.close()

    def _next_batch(self) -> Any | None:
        """This learner's share of it, if every learner has its own."""
        group = current_group()
        if (tickets := () if group.rank else self.source.take(self.version)) is None:
            return None
        ticket, self.source.steps = group.relay([(each, self.source.steps) for each in tickets])
        batch = self.source.load(ticket)
        if not group.all(batch is not None):
            return None
        if group.size > 1:  # Only the first learner's normalisers are fed.
            normalizer, rewards = self.policy.normalizer, self.policy.reward_scale
            group.follow_leader([normalizer.centre, normalizer.scale, rewards.unit])
        return batch

    def _parts(self) -> dict[str, Any]:
        optimizers = {
            "optimizer" if name == "policy" else f"{name}_optimizer": trainer.optimizer
            for name, trainer in self.trainers.items()
        }
        return {**optimizers, **self.networks, **self.addons}

    def _switch_on_addons(self, settings: UnrollSettings) -> None:
        if settings.curiosity:
            self.addons["curiosity"] = Curiosity(settings.curiosity, self.policy, self.rng)
        if settings.auxiliary:
            self.addons["auxiliary"] = AuxiliaryTasks(
                settings.auxiliary, settings, self.policy, self.rng
            )

    def _begin_step(self) -> int:
        """A run that is to stop makes no further gradient step in a long update."""
        if self._stepped_at == self.version and self._should_stop():
            raise Abandoned
        self._stepped_at = self.version
        return self.trained_steps

    def _update_average(self, steps_before: int, steps: int) -> None:
        policy = self.policy
        share = _CIRCLING_SHARE if self._magnet else _MOST_AVERAGED_SHARE
        span = min(self._average_steps, share * steps_before)
        if span <= steps:
            policy.average = None
        elif policy.average is None:
            policy.average = policy.flat.clone()
        else:
            policy.average.lerp_(policy.flat, steps / span)
