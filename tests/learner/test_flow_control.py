from collections import deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from learner.protocol import Packet
from learner.sources.flow_control import FlowControl


@given(st.integers(1, 6), st.integers(1, 4), st.none() | st.integers(0, 3), st.integers(0, 999))
def test_lag_and_queues_stay_bounded_while_actors_dawdle_and_die(actors, batch, max_lag, seed):
    rng, flow = np.random.default_rng(seed), FlowControl(batch, max_lag)
    queues = [deque() for _ in range(actors)]
    version = delivered = 0
    while version < 30:
        for actor in flow.assign(range(actors), version):
            queues[actor].append(version)
        busy = [actor for actor in range(actors) if queues[actor]]
        waiting = delivered - version * batch
        assert max(map(len, queues)) <= 2
        assert waiting <= max(2 * actors, 4 * batch)
        if busy:
            actor = busy[min(rng.geometric(0.7), len(busy)) - 1]  # The last actors are slow.
            if rng.random() < 0.05:
                queues[actor].clear()
                flow.forget(actor)
            else:
                flow.put(actor, Packet(queues[actor].popleft(), 1, [], None))
                delivered += 1
        packets = flow.take()
        assert packets or busy, "deadlock"
        if packets:
            assert len(packets) == batch
            assert max_lag is None or all(version - p.version <= max_lag for p in packets)
            version += 1


def test_actors_take_turns_when_there_are_more_than_a_batch_needs():
    flow, served = FlowControl(2, max_lag=0), []
    for version in range(5):
        for actor in list(flow.assign(range(5), version)):
            served.append(actor)
            flow.put(actor, Packet(version, 1, [], None))
        assert flow.take()
    assert served == [0, 1, 2, 3, 4] * 2
