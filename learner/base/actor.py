"""The actors that play one policy, whose weights the learner sends."""

import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.envs.vec_env import VecEnv, make_vec_env
from actors.errors import InputError
from actors.networks.normalization import Moments
from actors.networks.precision import reusing_lowered_weights
from actors.policies.agents import PolicyAgent
from actors.policies.base import ACTION, ACTION_AND_VALUE
from actors.rollouts.unrolls import Unroll, Unroller
from actors.rollouts.writers import Items, NStepWriter, ReplayWriter
from actors.seeds import env_seeds
from actors.spaces.frames import unstack
from actors.timing import actor_watch
from learner.base.hindsight import Hindsight
from learner.protocol import ActorContext, Packet, Params, Setup
from learner.sources.protocol import Payload
from learner.sources.replay import Place
from replay_server.errors import ReplayError

# Steps that share a lowered weight add their gradients in its precision, which drowns late terms.
_MOST_LOWERED_TERMS = 32
_IMAGE_ROWS_PER_SAMPLE, _OUTAGE_PAUSE_S = 8, 1.0


class UnrollActor:
    """By default it samples actions, and sends its unrolls with their "log_probs"."""

    records_values = False  # Whether an unroll's extras have the "value" [T + 1, B]
    other_heads: tuple[str, ...] = ()  # Any more that they have
    keeps_graphs = False  # Whether they are tensors that a loss can go back through

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        self.settings, self.rng = setup.settings, context.rng
        self.policy = setup.new_policy(device=context.device)
        seeds, on_step = env_seeds(context.rng, setup.copies), context.on_step
        staggers = not (setup.replay or setup.source.settings.atari)  # A replay mixes the phases.
        self._unroller = context.streams or Unroller(
            self.make_envs(setup, context), seeds, on_step, staggers
        )
        self.num_envs = len(seeds)
        self.version = -1
        want = (*(ACTION_AND_VALUE if self.records_values else ACTION), *self.other_heads)
        self._agent = PolicyAgent(self.policy, setup.copies, None, want, self.keeps_graphs)

    def make_envs(self, setup: Setup[Any], context: ActorContext) -> VecEnv:
        return make_vec_env(
            setup.source, self.policy.codecs, setup.copies,
            subsets=False, threads=context.threads, on_step=context.on_step,
        )  # fmt: skip

    def set_params(self, params: Params) -> None:
        self.policy.load(params.arrays)
        self.version = params.version

    def collect(self, task: Any) -> Packet:
        unroll = self.unroll(self.chooser(task))
        with torch.no_grad():
            outputs, actions = map(self.policy.on_device, (unroll.extras["action"], unroll.actions))
            log_probs = self.policy.log_probs_and_entropy(outputs, actions)[0].numpy(force=True)
        return self.packet(unroll, self.arrays_of(unroll) | {"log_probs": log_probs})

    def chooser(self, task: Any) -> Callable[[NDArray], NDArray]:
        """How it maps "action" outputs to actions, for this task."""
        return partial(self.policy.sample, rng=self.rng)

    def unroll(self, choose: Callable[[NDArray], NDArray] | None = None) -> Unroll:
        """`choose` maps "action" outputs to actions. By default it samples."""
        agent, policy, length = self._agent, self.policy, self.settings.unroll
        agent.choose = choose or (lambda outputs: policy.sample(outputs, self.rng))
        agent.state = state = agent.state.detach()
        is_long_sum = self.keeps_graphs and length > _MOST_LOWERED_TERMS
        with nullcontext() if is_long_sum else reusing_lowered_weights():
            unroll = self._unroller.unroll(agent, length)
        unroll.extras.setdefault("state", state.numpy(force=True)[None])
        if self.records_values:
            unroll.extras["value"] = self._values(unroll)
        return unroll

    def arrays_of(self, unroll: Unroll) -> Arrays:
        """What a learner needs to train on an unroll. Each frame of a stack is sent once."""
        arrays, spec = unroll.steps(), self.policy.spec
        if spec.frame_stack > 1:
            arrays |= {"frames": unstack(unroll.observations), "first": unroll.first}
        else:
            arrays["observations"] = unroll.observations
        if spec.lstm_size:
            arrays |= {"state": unroll.extras["state"], "first": unroll.first}
        return arrays | ({"values": unroll.extras["value"]} if self.records_values else {})

    def packet(self, unroll: Unroll, arrays: Arrays) -> Packet:
        payload, seen = Payload(arrays, None, None), unroll.observations[1:]
        if unroll.is_padded:
            seen = unroll.observations[:-1][unroll.valid][:, None]
        if self.policy.observations.images:
            seen = seen[(len(seen) - 1) % _IMAGE_ROWS_PER_SAMPLE :: _IMAGE_ROWS_PER_SAMPLE]
        if self.policy.normalizer.enabled and len(seen):
            payload.observation_moments = self.policy.measure(seen.reshape(-1, *seen.shape[2:]))
        if self.settings.scale_rewards:
            payload.return_moments = self.return_moments(unroll)
        return Packet(self.version, int(unroll.valid.sum()), unroll.episodes, payload)

    def return_moments(self, unroll: Unroll) -> Moments:
        """Those of what rewards are scaled by."""
        return self._unroller.return_moments(unroll, self.settings.gamma)

    def close(self) -> None:
        self._unroller.envs.close()

    def _values(self, unroll: Unroll) -> Any:
        seen, on_device = unroll.observations, self.policy.on_device
        with torch.no_grad():
            if "value" not in unroll.extras:  # For a small network, one pass over all is quicker.
                state, first = on_device(unroll.extras["state"][0]), on_device(unroll.first)
                values = self.policy(on_device(seen).flatten(0, 1), state, first)[0]["value"]
                return values.view(seen.shape[:2]).numpy(force=True)
            state, first = self._agent.state, on_device(unroll.first[-1])
            last = self.policy(on_device(seen[-1]), state, first)[0]["value"][None]
        if self.keeps_graphs:
            return torch.cat([unroll.extras["value"], last])
        return np.concatenate([unroll.extras["value"], last.numpy(force=True)])


class ReplayActor(UnrollActor):
    """Sends what its `writer` makes of each unroll straight to the replay buffer."""

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        super().__init__(setup, context)
        assert setup.replay
        self._replay = setup.replay.connect(seed=int(self.rng.integers(2**63)))
        self.writer, self._hindsight = self.make_writer(), None
        if isinstance(self.settings, Hindsight) and self.settings.relabels:
            unroller = self._unroller
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._hindsight = self.settings.writer(
                    unroller.envs, unroller.observations, self.rng
                )
                on_failure.pop_all()

    def make_writer(self) -> ReplayWriter:
        return NStepWriter(self.policy, self.settings.n_step, self.settings.gamma)

    def explore(self, place: Place) -> Unroll:
        return self.unroll()

    def collect(self, task: Place) -> Packet:
        self._replay.follow(task.shards)
        items = self.writer.items(unroll := self.explore(task))
        count = items.steps if items else 0
        inserted = count if items and self._insert(items) else 0
        counts: dict[str, Any] = {"inserted": inserted, "unsent": count - inserted}
        packet = self.packet(unroll, counts)
        if self._hindsight:
            counts["success_goes_on"] = self._hindsight.rules.share(task.success_goes_on)
            if copies := self._hindsight.items(unroll):
                self._insert(copies)
                self._measure_too(copies.rows, packet.payload)
        return packet

    def close(self) -> None:
        self._replay.close()
        super().close()

    def _measure_too(self, rows: Arrays, payload: Payload) -> None:
        """Relabelled goals and rewards may lie far from the real ones, and must be scaled too."""
        if seen := payload.observation_moments:
            frames = rows["frames"][0, :: 1 + self.settings.n_step]
            payload.observation_moments = seen.merge(self.policy.measure(frames))
        if earned := payload.return_moments:
            payload.return_moments = earned.merge(Moments.of(rows["rewards"][0]))

    def _insert(self, items: Items) -> bool:
        """False if the replay is out of reach or full."""
        actor_watch.lap("learning")
        try:
            self._replay.add_windows(items.rows, items.window, items.priorities, items.keep)
        except ReplayError as error:
            if error.is_about_capacity:
                raise InputError(f"replay.capacity: {error}") from error
            if not error.may_pass:
                raise
            time.sleep(_OUTAGE_PAUSE_S)  # Or the run's steps would all be spent for nothing.
            return False
        finally:
            actor_watch.lap("replay")
        return True
