"""Batches made of the actors' own packets: unrolls, or gradients."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from actors.policies.base import Policy
from learner.batches import to_batch
from learner.checkpoints import State
from learner.protocol import Packet
from learner.sources.flow_control import ORDERS_PER_ACTOR, FlowControl
from learner.sources.protocol import feed


class PacketQueue:
    publish_every = 1

    def __init__(
        self,
        policy: Policy,
        packets: int | Literal["one_from_each"],
        max_lag: int | None,
        *,
        join: Callable[..., Any] = to_batch,
        max_staleness: int | Literal["auto"] | None = None,
        task: Callable[[], Any] | None = None,
    ) -> None:
        """A batch is `join(arrays, device)` of so many packets. The default task is `steps`.

        `max_lag` holds orders back, while `max_staleness` drops packets that have come too late.
        """
        self._policy, self._join, self._task = policy, join, task
        self._is_synchronous, self._max_staleness = packets == "one_from_each", max_staleness
        self._flow = FlowControl(1 if isinstance(packets, str) else packets, max_lag)
        self.may_lag = max_lag is None and max_staleness is None
        self.receive, self.forget = self._flow.put, self._flow.forget
        self.steps = self._dropped = self._version = self._actors = 0
        self._taken: list[Packet] = []

    def assign(self, actors: Sequence[int], version: int) -> Iterator[tuple[int, Any]]:
        self._actors = len(actors)
        if self._is_synchronous:
            self._flow.batch_packets = max(1, len(actors), self._flow.depth)
        for actor in self._flow.assign(actors, version):
            yield actor, self._task() if self._task else self.steps

    def take(self, version: int) -> Any | None:
        while (packets := self._flow.take()) and version - packets[0].version > self._bound():
            self._dropped += len(packets)
        if not packets:
            return None
        self._taken, self._version = packets, version
        feed(self._policy.reward_scale, [packet.payload.return_moments for packet in packets])
        return self._join([packet.payload.arrays for packet in packets], self._policy.flat.device)

    def done(self, results: dict[str, Any]) -> dict[str, Any]:
        packets, self._taken = self._taken, []
        # Only now, so that the learner saw the same inputs as the actors did.
        feed(self._policy.normalizer, [packet.payload.observation_moments for packet in packets])
        self.steps += sum(packet.steps for packet in packets)
        lags = [self._version - packet.version for packet in packets]
        results |= {"policy_lag": sum(lags) / len(lags), "policy_lag_max": max(lags)}
        if self._max_staleness is not None:
            results |= {"max_staleness": self._bound(), "dropped_gradients": self._dropped}
        return results | {"queue_depth": self._flow.depth}

    def state_dict(self) -> State:
        return {} if self._max_staleness is None else {"dropped": self._dropped}

    def load_state_dict(self, state: State) -> None:
        self._dropped = state.get("dropped", 0)

    def close(self) -> None:
        """It holds nothing but memory."""

    def _bound(self) -> float:
        # Every order in flight may land before this one. Twice that allows for uneven actors.
        if self._max_staleness == "auto":
            return 2 * ORDERS_PER_ACTOR * max(1, self._actors)
        return float("inf") if self._max_staleness is None else self._max_staleness
